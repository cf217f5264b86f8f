"""The learner's own run: their file, executed from the top under the tracer."""

import ast
import builtins
import random
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from types import FrameType, ModuleType, TracebackType
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np

from slopewise.grading.data_files import DataFileServer
from slopewise.grading.source import TRACER_NAME, Program, read_sources
from slopewise.grading.task import DECLARED_SIGNATURES, GradingTask
from slopewise.grading.tracing import Interrupted, Trace, Tracer
from slopewise.i18n import _

_MAX_ERROR_TEXT_LENGTH = 200
_REMOVED_NUMPY_NAMES: dict[str, Any] = {"mat": np.asmatrix, "float": float, "int": int}
"""Names that older courses use."""
_MISTAKE_TYPES = NameError, IndexError, ValueError, TypeError, ZeroDivisionError
_VERSION_ERROR_TEXTS = "0-dimensional", "with a sequence", "keyword argument", "dtype"
"""Parts of the errors that a newer library raises for code that once ran."""


class Submission:
    """A script or notebook, with its helper modules. Use `prepare_environment` around any call."""

    def __init__(self, path: Path, task: GradingTask) -> None:
        self.path = path
        self.program = Program()
        self.tracer = Tracer(self.program)
        self.trace = Trace(max_loop_seconds=task.timeout_seconds / 10)
        self.failures: list[BaseException] = []
        """The exceptions of the top-level statements and imports, in order."""
        self.proven_failure: BaseException | None = None
        """The first failure, unless the environment or the checker may have caused it."""
        self.modules: dict[str, ModuleType] = {}
        self._sources = read_sources(path)
        self._server = DataFileServer(task.table, "\n".join(self._sources.values()))
        self._has_requirements = bool(task.required_components)
        self._statement_seconds = task.timeout_seconds / 4

    @property
    def has_served_table(self) -> bool:
        """Whether the teacher's table stood in for a data file."""
        return self._server.has_served_table

    @property
    def declares_convention(self) -> bool:
        """Whether the functions with the starter file's signatures must take its shapes."""
        labels = [block.label for block in self.program.functions]
        return self._has_requirements or f"`{DECLARED_SIGNATURES['loop']}`" in labels

    @contextmanager
    def prepare_environment(self) -> Iterator[None]:
        """Serve data files and skip sleeps within the block, and then unload the modules."""
        with ExitStack() as stack:
            stack.enter_context(self._server.patch_readers())
            stack.enter_context(patch.object(time, "sleep", lambda _seconds: None))
            stack.enter_context(patch.multiple(np, create=True, **_REMOVED_NUMPY_NAMES))
            stack.enter_context(patch.object(sys, "argv", [self.path.name]))
            stack.enter_context(patch.object(sys, "path", [*sys.path, str(self.path.parent)]))
            stack.enter_context(np.errstate(all="ignore"))
            main_module = sys.modules["__main__"]
            try:
                yield
            finally:
                for name in self.modules:
                    sys.modules.pop(name, None)
                sys.modules["__main__"] = main_module

    def run_top_level(self) -> None:
        """Run each top-level statement, and continue after any that fails."""
        random.seed(0)
        np.random.seed(0)
        with self.tracer.start_trace(self.trace):
            self._run_module("__main__", self.path, self._sources)

    def limit_time(self) -> AbstractContextManager[None]:
        """Return a context that interrupts one statement or call well before the whole timeout."""
        return _limit_processor_time(self._statement_seconds)

    def find_frames(self, error: BaseException) -> list[tuple[str, int]]:
        """Return the origin and line of each frame of `error` that lies in the submission."""
        frames = [
            (frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
        ]
        if isinstance(error, SyntaxError):
            frames = [(error.filename or "", error.lineno)]
        return [(origin, line or 1) for origin, line in frames if origin in self.program.sources]

    def describe_error(self, error: BaseException) -> str:
        """Return a message with the type and text of `error`, and its line in the submission."""
        location, line_number = self.path.name, None
        if frames := self.find_frames(error):
            origin, line_number = frames[-1]
            location = _("{file}, line {line}", file=origin, line=line_number)
        if isinstance(error, Interrupted):
            return _("{location} was stopped, as it ran too long.", code="slow", location=location)
        exception_type = type(error).__name__
        text = error.msg if isinstance(error, SyntaxError) else str(error)[:_MAX_ERROR_TEXT_LENGTH]
        cause = ": ".join(filter(None, [exception_type, text.strip().rstrip(".")]))
        message = _("{location} failed with {cause}.", location=location, cause=cause)
        return _(message, code="exception", exception_type=exception_type, line_number=line_number)

    def _run_module(self, name: str, path: Path, sources: dict[str, str]) -> None:
        """Run `sources` as the module `name`."""
        module = self.modules[name] = sys.modules[name] = ModuleType(name)
        additions = {TRACER_NAME: self.tracer, "__import__": self._import_module, "xrange": range}
        namespace = vars(module)
        namespace |= {"__file__": str(path), "__is_submission__": True}
        namespace["__builtins__"] = vars(builtins) | additions | {"exit": sys.exit}
        for origin, source in sources.items():
            try:
                statements = self.program.instrument_source(origin, source)
            except SyntaxError as error:
                self.failures.append(error)
                continue
            for statement in statements:
                self._run_statement(origin, statement, namespace)

    def _run_statement(self, origin: str, statement: ast.stmt, namespace: dict[str, Any]) -> None:
        """Run one top-level statement, and record any failure."""
        try:
            code = compile(ast.Module([statement], []), origin, "exec")
            self.tracer.statement = code, namespace
            with self.limit_time():
                exec(code, namespace)
        except SystemExit:
            pass
        except (Exception, Interrupted) as error:
            if not self.failures and self._is_learners_mistake(error):
                self.proven_failure = error
            self.failures.append(error)

    def _is_learners_mistake(self, error: BaseException) -> bool:
        """Return whether `error` would also have been raised on the learner's own machine."""
        if self.has_served_table or self.trace.was_shortened:
            return False
        if isinstance(error, NameError) and self.path.suffix.lower() == ".ipynb":
            return False  # the cells may have been run in another order
        innermost_file = traceback.extract_tb(error.__traceback__)[-1].filename
        return (
            isinstance(error, _MISTAKE_TYPES)
            and (innermost_file in self.program.sources or "numpy" in innermost_file)
            and not any(text in str(error) for text in _VERSION_ERROR_TEXTS)
        )

    def _import_module(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Import a helper module under the tracer, and substitute a mock for a missing library."""
        path = self.path.with_name(f"{name}.py")
        if name not in sys.modules and path.is_file() and path != self.path:
            self._run_module(name, path, read_sources(path))
        try:
            return builtins.__import__(name, *args, **kwargs)
        except ImportError as error:
            frame = sys._getframe(1)
            if frame.f_globals.get("__is_submission__"):
                caller = TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
                self.failures.append(error.with_traceback(caller))
                return MagicMock(name=name)
            raise


@contextmanager
def _limit_processor_time(seconds: float) -> Iterator[None]:
    """Raise `Interrupted` in the block after `seconds`. There is no limit on Windows."""
    if sys.platform == "win32":
        yield
        return

    def interrupt(_signal_number: int, frame: FrameType | None) -> None:
        # An interrupted import would leave a broken library, and is not the learner's time.
        if not any(
            item.f_code.co_name == "_find_and_load" for item, _line in traceback.walk_stack(frame)
        ):
            raise Interrupted
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)

    signal.signal(signal.SIGVTALRM, interrupt)
    previous_timer = signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *previous_timer)
