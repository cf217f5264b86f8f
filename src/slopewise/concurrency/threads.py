"""A pool of one thread per core, each with a single-threaded BLAS.

This is faster than BLAS's own threading.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from itertools import chain, islice
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

lazy from threadpoolctl import ThreadpoolController

from slopewise.concurrency.context import ContextBoundFunction

_MAX_THREADS = 16  # More threads do not increase the memory bandwidth.
_limit_lock = threading.Lock()
_active_limit_count = 0
_shared_limit = ExitStack()


def map_in_order[S, T](function: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
    """Like `map`, on the shared thread pool, with only a few items in memory at a time."""
    has_multiple, remaining = _peek_multiple(items)
    thread_count = get_thread_count() if has_multiple else 1
    if thread_count == 1 or (pool := _get_pool(thread_count)) is None:
        yield from map(function, remaining)
        return
    with use_single_threaded_blas():
        yield from pool.map(ContextBoundFunction(function), remaining, buffersize=2 * thread_count)


def map_with_prefetch[S, T](
    function: Callable[[S], T], items: Iterable[S], depth: int
) -> Iterator[T]:
    """Like `map`, computing up to `depth` results in advance on dedicated threads."""
    has_multiple, remaining = _peek_multiple(items)
    if not has_multiple:  # Starting a thread takes longer than reading a small file.
        yield from map(function, remaining)
        return
    with ThreadPoolExecutor(depth) as pool:
        yield from pool.map(ContextBoundFunction(function), remaining, buffersize=depth)


def _peek_multiple[Item](items: Iterable[Item]) -> tuple[bool, Iterator[Item]]:
    """Return whether `items` has at least two elements, and an iterator over all of them."""
    remaining = iter(items)
    first_items = list(islice(remaining, 2))
    # `chain` keeps its arguments alive, but an exhausted iterator releases its list.
    return len(first_items) > 1, chain(iter(first_items), remaining)


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor | None:
    """Return a pool whose threads have all started; None if the system cannot start so many."""
    pool = ThreadPoolExecutor(thread_count, "slopewise")
    all_started = threading.Event()
    try:
        for _ in range(thread_count):
            pool.submit(all_started.wait)  # Each blocked task forces the pool to start a thread.
    except RuntimeError:
        pool.shutdown(wait=False)
        return None
    finally:
        all_started.set()
    return pool


if hasattr(os, "register_at_fork"):
    # A forked child does not inherit the threads of the pool.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def get_thread_count() -> int:
    """Return the number of usable cores, limited by `OMP_NUM_THREADS`, which joblib sets."""
    core_count = os.process_cpu_count() or 1
    setting = os.environ.get("OMP_NUM_THREADS", "")
    requested_count = int(setting) if setting.isdecimal() else _MAX_THREADS
    return max(1, min(core_count, requested_count, _MAX_THREADS))


def limit_blas_for_size(term_count: int) -> AbstractContextManager[None]:
    """Return a context that limits BLAS to one thread if `term_count` is too small to gain.

    BLAS starts threads even for such matrices, and on a busy machine they stall the computation.
    """
    return use_single_threaded_blas() if 24 <= term_count <= 600 else nullcontext()


@contextmanager
def use_single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread within the block.

    OpenBLAS's limit is process-wide, so it is reference-counted. MKL's limit is thread-local.
    """
    global _active_limit_count
    process_wide, thread_local = _get_blas_libraries()
    with _limit_lock:
        if _active_limit_count == 0:
            _shared_limit.enter_context(process_wide.limit(limits=1))
            # Otherwise threadpoolctl would let only this thread restore the limit.
            for library in process_wide.lib_controllers:
                getattr(library, "clear_controlling_thread", lambda: None)()
        _active_limit_count += 1
    try:
        with thread_local.limit(limits=1) if thread_local.lib_controllers else nullcontext():
            yield
    finally:
        with _limit_lock:
            _active_limit_count -= 1
            if _active_limit_count == 0:
                _shared_limit.close()


@cache
def _get_blas_libraries() -> tuple[Any, Any]:
    """Return controllers for the BLAS libraries with a process-wide limit, and for the others."""
    blas = _get_threadpool_controller().select(user_api="blas")
    process_wide = blas.select(threading_layer="pthreads")
    thread_local_paths = [
        library.filepath
        for library in blas.lib_controllers
        if library not in process_wide.lib_controllers
    ]
    return process_wide, blas.select(filepath=thread_local_paths)


@cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()
