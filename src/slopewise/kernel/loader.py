"""Loading of the kernel for this processor, from the cache or by compiling it."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slopewise.kernel.cache import read_cached_code, write_cached_code
from slopewise.kernel.layout import TARGETS, Target
lazy from slopewise.kernel import compiler

_KERNEL_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # A call releases the GIL.

MAPS_CODE_DIRECTLY = sys.platform == "linux"
"""Whether cached code is mapped into memory as it is, which is a hundred times faster than
importing LLVM to load it. Other systems restrict executable memory in ways that LLVM handles."""


class Kernel(NamedTuple):
    """The compiled kernel."""

    call: Callable[[int], None]
    """Takes the address of the `Arguments`."""
    lanes: int
    memory_owner: object


def list_supported_targets() -> list[Target]:
    """Return the targets that this processor can run, the fastest first."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    names = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return [target for name, target in TARGETS.items() if name in names and sys.maxsize > 2**32]


def load_cached_kernel(target: Target) -> Kernel | None:
    """Return the kernel for `target` if the cache has it."""
    code = read_cached_code(target)
    return None if code is None else _load_code(code, target)


def compile_kernel(target: Target) -> Kernel:
    """Compile, cache and return the kernel. Raise `ImportError` if llvmlite is not installed."""
    code = compiler.compile_to_object(target)
    if MAPS_CODE_DIRECTLY:
        code = compiler.extract_machine_code(code)
    write_cached_code(target, code)
    return _load_code(code, target)


def _load_code(code: bytes, target: Target) -> Kernel:
    """Make `code` callable. Raise `OSError` if the system forbids executable memory."""
    address, owner = _map_code(code) if MAPS_CODE_DIRECTLY else compiler.link_object(code, target)
    return Kernel(_KERNEL_TYPE(address), target.lanes, owner)


def _map_code(code: bytes) -> tuple[int, object]:
    """Copy `code` to memory that then becomes executable. Return its address, and its owner."""
    memory = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE)
    memory.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    arguments = ctypes.c_void_p(address), ctypes.c_size_t(len(code))
    if ctypes.CDLL(None).mprotect(*arguments, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError("The system does not allow executable memory.")
    return address, memory
