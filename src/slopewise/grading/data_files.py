"""Substitution of the teacher's table for a data file that a learner's code cannot find."""

import builtins
import csv
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
lazy import pandas as pd

from slopewise.grading.task import GradingTable

_DATA_SUFFIXES = (".csv", ".txt", ".tsv", ".dat", ".data")
_HEADER_HANDLING_PATTERN = r"DictReader|next\(|readline\(|lines(\(\))?\[1:\]"


@dataclass
class DataFileServer:
    """Redirects the usual readers to a file of the same name, or else to `table`."""

    table: GradingTable
    source: str
    """The learner's code."""
    has_served_table: bool = False

    @contextmanager
    def patch_readers(self) -> Iterator[None]:
        """Redirect `open`, and the text readers of NumPy and pandas, within the block."""
        readers = [(builtins, "open"), (np, "loadtxt"), (np, "genfromtxt")]
        if "pandas" in self.source:
            readers += [(pd, "read_csv"), (pd, "read_table")]
        with ExitStack() as stack:
            for module, name in readers:
                reader = partial(self._read_file, name, getattr(module, name))
                stack.enter_context(patch.object(module, name, reader))
            yield

    def _read_file(
        self, reader_name: str, reader: Callable[..., Any], /, *args: Any, **options: Any
    ) -> Any:
        """Call `reader`, with a substitute for its first argument if that names no file."""
        if not args or not isinstance(args[0], str | Path) or Path(args[0]).exists():
            return reader(*args, **options)
        name = re.split(r"[/\\]", str(args[0]))[-1]
        if reader_name == "open":
            mode = args[1] if args[1:] else options.get("mode", "r")
            if mode not in ("r", "rt") or not name.lower().endswith(_DATA_SUFFIXES):
                return reader(*args, **options)
        for path in Path().rglob("*"):
            if path.name == name and path.is_file():
                return reader(path, *args[1:], **options)
        self.has_served_table = True
        for path in (Path(os.fsdecode(path)) for path in self.table.paths):
            if path.name == name:
                return reader(path.copy(name), *args[1:], **options)
        text = io.StringIO(self._format_table(reader_name, options))
        return text if reader_name == "open" else reader(text, *args[1:], **options)

    def _format_table(self, reader_name: str, options: dict[str, Any]) -> str:
        """Return the table as text, with the delimiter and header that the reader expects."""
        default = {"read_csv": ",", "read_table": "\t"}.get(reader_name, " ")
        skipped_count = options.get("skiprows") or options.get("skip_header") or 0
        if reader_name == "open":
            default = "," if re.search(r"csv|[(=].,['\"]", self.source) else "\t"
            has_header = bool(re.search(_HEADER_HANDLING_PATTERN, self.source))
        elif reader_name.startswith("read_"):
            has_header = options.get("header", None if "names" in options else 0) is not None
        else:
            has_header = options.get("names") is True
        delimiter = options.get("delimiter") or options.get("sep") or default
        buffer = io.StringIO()
        writer = csv.writer(
            buffer, delimiter=delimiter if len(delimiter) == 1 else " ", lineterminator="\n"
        )
        writer.writerows([self.table.names] * (has_header + skipped_count) + self.table.rows)
        return buffer.getvalue()
