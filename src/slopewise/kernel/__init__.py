"""The compiled kernel, which reads rows once for their shift, ranges and products.

This module decides when to use it. Compiling takes longer than most fits, so a process's first call
compiles only for a huge table. Otherwise the second call does, or the process does as it exits, and
later processes find the code in the cache. `generator` explains that code.
"""

import atexit
import threading
from contextlib import suppress

from slopewise.thresholds import get_thresholds
lazy from slopewise.kernel import cache, loader
lazy from slopewise.kernel.loader import Kernel

_CELLS_THAT_REPAY_COMPILING = 2 * 10**8
"""The kernel saves about 1 ns for each cell, and compiling it takes about 0.15 s."""
_CELLS_THAT_JUSTIFY_CACHING = 10**7


class KernelProvider:
    """Tries the cache once, and later the compiler once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kernel: Kernel | None = None
        self._has_tried_cache = False
        self._has_tried_compiler = False
        self._cell_count = 0
        """The cells that were processed without the kernel."""
        self._may_compile = False

    def start_call(self, cell_count: int) -> None:
        """Note that the user has called for a fit or a prediction, on about `cell_count` cells."""
        self._may_compile |= self._cell_count > 0 or cell_count >= _CELLS_THAT_REPAY_COMPILING

    def get_kernel(self, cell_count: int) -> Kernel | None:
        """Return the kernel for work on `cell_count` cells, unless it is not worth loading yet."""
        if self._kernel or self._has_tried_compiler:
            return self._kernel
        with self._lock, suppress(ImportError, OSError):
            self._cell_count += cell_count
            # A worker of a cluster sees no calls, but only batches.
            may_compile = self._may_compile or self._cell_count > 10 * _CELLS_THAT_REPAY_COMPILING
            if not self._has_tried_cache and (may_compile or loader.MAPS_CODE_DIRECTLY):
                self._has_tried_cache = True
                for target in loader.list_supported_targets()[:1]:
                    self._kernel = loader.load_cached_kernel(target)
            if may_compile and not (self._kernel or self._has_tried_compiler):
                try:
                    for target in loader.list_supported_targets()[:1]:
                        self._kernel = loader.compile_kernel(target)
                finally:
                    self._has_tried_compiler = True
        return self._kernel

    def fill_cache(self) -> None:
        """Compile the kernel for later processes, if this one did much work without it."""
        is_unused = not (self._kernel or self._has_tried_compiler)
        if is_unused and self._cell_count >= _CELLS_THAT_JUSTIFY_CACHING:
            with suppress(ImportError, OSError):
                for target in loader.list_supported_targets()[:1]:
                    if cache.read_cached_code(target) is None and cache.is_writable(target):
                        loader.compile_kernel(target)


_provider = KernelProvider()
atexit.register(_provider.fill_cache)
start_call = _provider.start_call


def get_kernel(row_count: int, column_count: int) -> Kernel | None:
    """Return the kernel if it is available, and a matrix of this shape is large enough to gain."""
    cell_count = row_count * (column_count + 1)
    if cell_count < get_thresholds().min_kernel_cells or row_count < 8 or not column_count:
        return None
    return _provider.get_kernel(cell_count)
