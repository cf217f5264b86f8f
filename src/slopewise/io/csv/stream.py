"""Reading of a text file in blocks of whole lines, with decompression and encoding detection."""

import codecs
import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, cast
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile
lazy from compression import zstd

import numpy as np
lazy import chardet

from slopewise.errors import DataError
from slopewise.io.csv.lines import find_line_stop
from slopewise.io.readers.paths import InputFile, build_unreadable_file_error
from slopewise.io.readers.unsupported_formats import validate_text_content
from slopewise.text import quote_text
from slopewise.thresholds import get_thresholds

_UNICODE_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-16", "utf-8-sig", "utf-32")
_LEGACY_ENCODINGS = ("gb18030", "big5", "cp932", "cp949", "cp1251", "cp1252")
_MIN_ENCODING_CONFIDENCE = 0.005


class TextBlock(NamedTuple):
    """Consecutive bytes of a decompressed text file."""

    data: bytes
    bytes_read: int
    """The offset reached in the file on disk, for progress reports."""
    encoding: str
    is_last: bool = False

    def to_utf8(self) -> TextBlock:
        """Transcode the block. UTF-8 is returned unchanged, and is validated when it is parsed."""
        if self.encoding == "utf-8":
            return self
        return self._replace(data=self.data.decode(self.encoding).encode(), encoding="utf-8")


class TextStream:
    """A text file, possibly compressed, that can be read in blocks any number of times."""

    max_line_count: int | None = None
    """If set, the file is read as if it ended after this many lines."""

    def __init__(self, file: InputFile) -> None:
        self.path = file.path
        self.name = file.name
        encoding_option = file.read_options.encoding
        self.encoding = encoding_option and codecs.lookup(encoding_option).name
        """The given or detected encoding. None while only ASCII has been read."""
        self._known_encoding = file.known_schema and file.known_schema.encoding
        """The encoding of a model's training file, if it was not a Unicode encoding."""

    def iter_blocks(self, block_bytes: int) -> Iterator[TextBlock]:
        """Yield blocks of whole lines, whose size grows to about `block_bytes`.

        The last block is short, and contains the file's whole footer.
        """
        footer_bytes = get_thresholds().footer_bytes
        footer_offset = self.path.stat().st_size - footer_bytes if not self.max_line_count else 0
        pending = b""
        for block in self._iter_splittable_blocks(block_bytes):
            data = block.data
            self._validate_line_length(pending, data)
            is_before_footer = self._is_uncompressed and block.bytes_read < footer_offset
            if is_before_footer and not pending and data.endswith(b"\n"):
                yield block
                continue
            # The tail is deferred to the next block, since it may turn out to be the footer.
            is_splittable = len(data) > 2 * footer_bytes
            tail_start = _find_line_start(data, -footer_bytes) if is_splittable else 0
            if tail_start:
                lines = b"".join((pending, memoryview(data)[:tail_start]))
                yield block._replace(data=_normalize_newlines(lines))
                pending = data[tail_start:]
            else:
                pending += data
        yield block._replace(data=_normalize_newlines(pending), is_last=True)

    def _validate_line_length(self, pending: bytes, data: bytes) -> None:
        """Raise `DataError` if `pending` plus the first line of `data` exceeds the line limit."""
        thresholds = get_thresholds()
        line_end = data.find(b"\n")
        if line_end < 0:
            line_end = data.find(b"\r")
        if line_end < 0:
            line_end = len(data)
        if len(pending) + line_end > thresholds.max_line_bytes + thresholds.footer_bytes:
            raise DataError(
                "A line of {name} is longer than the limit of {max_megabytes} MB. Check that "
                "it is a table with one row to a line.",
                code="line_too_long",
                name=self.name,
                max_megabytes=thresholds.max_line_bytes >> 20,
            )

    def _iter_splittable_blocks(self, block_bytes: int) -> Iterator[TextBlock]:
        """Yield blocks that can be split at a newline byte, transcoding UTF-16 and the like.

        The encoding is detected at the first block that is not ASCII.
        """
        decoder = None
        remaining_lines, ends_in_return = self.max_line_count, False
        for index, (data, bytes_read) in enumerate(self._iter_decompressed_chunks(block_bytes)):
            sample = data
            if remaining_lines and not self.encoding and b"\0" not in data[:200]:
                sample = data[: find_line_stop(data, remaining_lines)[0]]
            if index == 0 and not self.encoding:
                validate_text_content(sample, self.name)
            if not self.encoding and (not _is_ascii(sample) or b"\0" in sample[:4]):
                self.encoding = self._detect_encoding(sample)
            encoding = (self.encoding or "utf-8").removesuffix("-sig")
            if "\n".encode(encoding) != b"\n":
                decoder = decoder or codecs.getincrementaldecoder(encoding)()
                with self.wrap_decode_errors():
                    data = decoder.decode(data, final=not data).encode()
                encoding = "utf-8"
            if index == 0:
                data = data.removeprefix(codecs.BOM_UTF8)
            if remaining_lines:
                is_line_end_split = ends_in_return and data.startswith(b"\n")
                stop, line_count = find_line_stop(data, remaining_lines, is_line_end_split)
                data, remaining_lines = data[:stop], remaining_lines - line_count
                ends_in_return = data.endswith(b"\r")
            yield TextBlock(data, bytes_read, encoding)
            if remaining_lines == 0:
                return

    def _detect_encoding(self, data: bytes) -> str:
        """Return the most likely encoding of `data`. Raise `DataError` if none is likely enough."""
        if b"\0" not in data[:200]:  # ASCII and repeated fields would lower chardet's confidence.
            fields = dict.fromkeys(re.split(rb"[\r\n,;\t]+", data))
            data = b"".join(field + b"\n" for field in fields if not field.isascii())
        encoding, confidence = _guess_encoding(data)
        if encoding.startswith("utf"):
            return encoding
        if self._known_encoding:
            return str(self._known_encoding)
        if "€" in (text := data.decode("cp950", "replace")) and "\ufffd" not in text:
            # chardet's Big5 lacks the € of cp950, so that one such sign would rule Big5 out.
            encoding, confidence = _guess_encoding(text.replace("€", "").encode("cp950"))
            encoding = "cp950" if encoding.startswith("big5") else encoding
        # Symbols such as € and ° are in no language model, so cp1252 never scores well.
        is_unlikely = confidence < _MIN_ENCODING_CONFIDENCE and encoding != "cp1252"
        if is_unlikely or encoding.startswith("utf"):  # Without its €, the text may be ASCII.
            raise DataError(
                "{name} is not UTF-8, and has too little text to show its encoding. Give "
                "--encoding, such as cp1252 or gbk, or save it as UTF-8.",
                code="ambiguous_encoding",
                name=self.name,
            )
        return encoding

    @contextmanager
    def wrap_decode_errors(self) -> Iterator[None]:
        """Convert a `UnicodeError` in the block to a `DataError` that quotes the invalid line."""
        try:
            yield
        except UnicodeDecodeError as error:
            line_start = error.object.rfind(b"\n", 0, error.start) + 1
            line = error.object[line_start : error.start + 80].partition(b"\n")[0]
            raise DataError(
                "Part of {name} is not {encoding} text, at {line}. Give its encoding with "
                "--encoding, or save it as UTF-8.",
                code="undecodable_text",
                name=self.name,
                encoding=self.encoding,
                line=quote_text(line.decode(errors="replace")),
            ) from None
        except UnicodeError:
            raise DataError(
                "Part of {name} is not {encoding} text. Give its encoding with --encoding, or "
                "save it as UTF-8.",
                code="undecodable_text",
                name=self.name,
                encoding=self.encoding,
            ) from None

    def _iter_decompressed_chunks(self, max_read_bytes: int) -> Iterator[tuple[bytes, int]]:
        """Yield decompressed chunks, each with the file offset reached, and then an empty chunk.

        The read size doubles up to `max_read_bytes`. Raise `DataError` if the file is unreadable.
        """
        try:
            with self.path.open("rb") as file, self._open_decompressed(file) as content:
                self._is_uncompressed = content is file
                read_bytes = get_thresholds().initial_read_bytes
                while True:
                    if self._is_uncompressed:
                        chunk = file.read(_extend_to_line_end(file, read_bytes))
                    else:
                        chunk = content.read(read_bytes)
                    # A truncated multibyte character would mislead encoding detection.
                    if chunk and not self.encoding and chunk[-1] > 127:
                        chunk += content.readline(read_bytes)
                    yield chunk, file.tell()
                    if not chunk:
                        return
                    read_bytes = min(2 * read_bytes, max_read_bytes)
        except DataError, ImportError:
            raise
        except Exception as error:  # The decompressors' errors have no common base class.
            # A corrupt offset in a zip archive makes a seek fail with EINVAL.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise build_unreadable_file_error(self.name, error) from None
            raise DataError(
                "Cannot read {name}: it is corrupt or truncated. Download or compress it again.",
                code="corrupt_archive",
                name=self.name,
            ) from None

    def _open_decompressed(self, file: IO[bytes]) -> IO[bytes]:
        """Return a decompressing reader for `file`, chosen by its signature, or `file` itself."""
        signature = file.read(8)
        file.seek(0)
        if signature.startswith(b"\x1f\x8b"):
            return cast(IO[bytes], gzip.open(file))
        if re.match(rb"BZh[1-9]1AY", signature):
            return bz2.open(file)
        if signature.startswith(b"\xfd7zXZ"):
            return lzma.open(file)
        if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", signature):  # pzstd's is second.
            return cast(IO[bytes], zstd.open(file))
        if not signature.startswith(b"PK\x03\x04"):
            return file
        archive = zipfile.ZipFile(file)
        members = [name for name in archive.namelist() if not re.search("/$|^__MACOSX", name)]
        if len(members) != 1:
            raise DataError(
                "The archive {name} contains {count} files, but must contain exactly one. "
                "Extract it, and give the path of the table.",
                code="multiple_archive_members",
                name=self.name,
                count=len(members),
            )
        return archive.open(members[0])


def _guess_encoding(data: bytes) -> tuple[str, float]:
    """Return Python's name for chardet's best guess at the encoding of `data`, and its score."""
    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        prefer_superset=True,
        include_encodings=_UNICODE_ENCODINGS + _LEGACY_ENCODINGS,
    )
    best_guess = max(  # cp1252 wins a tie.
        guesses, key=lambda guess: (guess["confidence"], "1252" in str(guess["encoding"]))
    )
    return codecs.lookup(best_guess["encoding"] or "utf-8").name, best_guess["confidence"]


def _extend_to_line_end(file: IO[bytes], read_bytes: int) -> int:
    """Return `read_bytes` extended to the next line end, which saves a copy to split the chunk."""
    offset = file.tell()
    file.seek(offset + read_bytes)
    line_remainder = file.readline(get_thresholds().footer_bytes)
    file.seek(offset)
    return read_bytes + len(line_remainder)


def _is_ascii(data: bytes) -> bool:
    """Return `data.isascii()`, about three times faster."""
    return bool(np.frombuffer(data, np.uint8).max(initial=0) < 128)


def _find_line_start(data: bytes, offset: int) -> int:
    """Return the index at which the line that contains `data[offset]` starts."""
    newline = b"\n" if b"\n" in data else b"\r"
    return data.rfind(newline, 0, offset) + 1


def _normalize_newlines(data: bytes) -> bytes:
    """Convert carriage returns to line feeds if `data` has no other line ends."""
    return data if b"\n" in data else data.replace(b"\r", b"\n")
