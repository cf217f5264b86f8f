"""The disk cache of the compiled kernel. Any fault in it only makes the kernel compile again."""

import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path
lazy import tempfile

from slopewise.kernel.layout import Target

_SOURCE_NAMES = ("generator.py", "group_stage.py", "ir_builder.py", "layout.py", "compiler.py")
_CHECKSUM_BYTES = 4
_MAX_FILE_BYTES = 1 << 20


def compute_cache_path(target: Target) -> Path:
    """Return the cache file for `target`, on this platform and for this version of the source."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    directory = os.environ.get("SLOPEWISE_CACHE_DIR") or Path(cache_home, "slopewise")
    source = b"".join(Path(__file__).with_name(name).read_bytes() for name in _SOURCE_NAMES)
    return Path(directory, f"kernel-{sys.platform}-{target.cpu}-{zlib.crc32(source):08x}.bin")


def read_cached_code(target: Target) -> bytes | None:
    """Return the cached code for `target`, unless it is absent, damaged or another user's."""
    with suppress(OSError, RuntimeError):  # The latter means that there is no home directory.
        path = compute_cache_path(target)
        if not path.is_file():
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read(_MAX_FILE_BYTES)
        if code and checksum == _compute_checksum(path, code):
            return code
    return None


def write_cached_code(target: Target, code: bytes) -> None:
    """Store `code` atomically, if the cache directory is writable."""
    with suppress(OSError, RuntimeError):
        path = compute_cache_path(target)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete_on_close=False) as file:
            file.write(_compute_checksum(path, code) + code)
            file.close()
            Path(file.name).replace(path)


def is_writable(target: Target) -> bool:
    """Return whether the code for `target` could be stored."""
    with suppress(OSError, RuntimeError):
        directory = compute_cache_path(target).parent
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.access(directory, os.W_OK)
    return False


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user can have written the file, whose content will be executed."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _compute_checksum(path: Path, code: bytes) -> bytes:
    """Return a checksum that covers the file's name too, so a renamed file does not pass."""
    return zlib.crc32(path.name.encode() + code).to_bytes(_CHECKSUM_BYTES)
