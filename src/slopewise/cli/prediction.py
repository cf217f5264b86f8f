"""The `predict` command: its input rows, output columns and output formats."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from slopewise.api.loading import load
from slopewise.api.model import Model
from slopewise.cli import terminal
from slopewise.compatibility import parse_compatible_options
from slopewise.errors import DataError, OptionError
from slopewise.formatting.values import (
    format_number,
    format_predicted_quantity,
    get_target_estimand,
)
from slopewise.i18n import N_, _
from slopewise.io.names import split_name_list
from slopewise.io.output_files import expand_user, open_atomic_writer
from slopewise.io.readers.paths import expand_pattern
from slopewise.io.table import Table
from slopewise.io.writers import iter_output_frames, validate_output_suffix, write_rows
from slopewise.model.column_matching import format_unused_columns_warning
from slopewise.model.predict import BatchPrediction, TablePredictor
from slopewise.options import parse_option
from slopewise.pairs import split_pair
from slopewise.text import format_count, quote_text
lazy from slopewise.api.grouped import GroupedDispatcher

type PredictionColumns = dict[str, Any]
"""The columns that a prediction adds to its input rows, by name."""

_FLAG_COLUMN_NAMES = ("extrapolated", "unseen")


@dataclass(eq=False)
class PredictionJob:
    """One run of `slopewise predict`. The fields from `output` on are its options."""

    model_path: str
    rows: Sequence[str]
    """The ROWS arguments: either paths or name=value pairs."""
    read_options: dict[str, Any]
    output: str | None
    interval: Any
    mean: bool
    json: bool
    unseen: str | None
    keep: Sequence[str] | None
    as_: str | None
    retransform: str | None

    def run(self) -> None:
        """Write the predictions to `output` or stdout, and any warnings to stderr."""
        self._output_suffix = "" if self.output is None else Path(self.output).suffix or ".csv"
        if not self.json:
            validate_output_suffix(self._output_suffix)
        _parse_name_value_pairs(self.rows, ())  # Wrong usage is reported before a file is read.
        model = load(self.model_path)
        self._targets: list[str] = []
        """The names of the prediction's columns, if there is one for each target."""
        if not isinstance(model, Model):
            self._targets = [] if model.by else list(model)
            model = GroupedDispatcher(model._model)
        self._inline_row = _parse_name_value_pairs(self.rows, model.features)
        self._model = model._model
        with terminal.show_progress_bar() as progress:
            read_options = parse_compatible_options(self.read_options)[1]
            table = model._open_table(self._inline_row or self.rows, read_options, progress)
            self._select_output_columns(table)
            _result, predictor = model._run_predictor(
                table,
                self.interval,
                self.mean,
                self._write_predictions,
                cells=not self.json or bool(self._copied_column_names),
                unseen=self.unseen,
                retransform=self.retransform or "median",
            )
        for warning in filter(None, self._iter_warnings(table, predictor)):
            terminal.print_to_stderr(_("Warning: {warning}", warning=warning))
        if self.output is not None:
            terminal.print_to_stderr(_("Wrote {path}", path=self.output))

    def _iter_warnings(self, table: Table, predictor: TablePredictor) -> Iterator[str | None]:
        """Yield each possible warning about the predictions, as None if it does not apply."""
        if self._inline_row:
            yield format_unused_columns_warning(self._model, table)
        yield from table.file_notes
        yield from predictor.table.build_notes({})
        yield predictor.format_extrapolation_warning()
        yield predictor.format_weight_warning()
        yield predictor.format_unseen_warning()
        if self._incomplete_row_count:
            rows = format_count(self._incomplete_row_count, "incomplete row")
            yield _("No prediction for {rows}.", code="incomplete_rows", rows=rows)

    def _select_output_columns(self, table: Table) -> None:
        """Choose the input columns to copy and the flag columns to add.

        With --keep, only those that it names are written. Raise `OptionError` if --as duplicates
        the name of another output column.
        """
        input_names = {column.name for column in table.columns}
        requested_names = [
            name for text in self.keep or () for name in split_name_list(text, input_names)
        ]

        self._prediction_column_name = self.as_ or "prediction"
        self._flag_column_names = list(_FLAG_COLUMN_NAMES)
        self._copied_column_names: list[str] | None = None
        """None selects the format's default: no input column in JSON, and otherwise all."""
        output_names = set() if self.json else set(input_names)
        if requested_names:
            self._flag_column_names = [
                name
                for name in _FLAG_COLUMN_NAMES
                if name in requested_names and name not in input_names
            ]
            copied_names = [
                table.find_column(name).name
                for name in requested_names
                if name not in self._flag_column_names
            ]
            self._copied_column_names = list(dict.fromkeys(copied_names))
            output_names = set(copied_names)

        output_names.update(self._flag_column_names)
        if self.interval:
            output_names.update(("lower", "upper"))
        if self.as_ in output_names:
            raise OptionError(
                "The output already has a column {name}. Give --as another name, or choose "
                "the columns with --keep.",
                code="duplicate_output_column",
                name=quote_text(self._prediction_column_name),
            )

    def _write_predictions(self, table: Table, predictions: Iterator[BatchPrediction]) -> None:
        """Write `predictions` as JSON, as one sentence for name=value pairs, or as a table."""
        self._incomplete_row_count = 0
        batches = (
            (prediction.batch, self._build_prediction_columns(prediction))
            for prediction in predictions
        )
        with self._open_output(table) as stream:
            if self.json:
                frames = iter_output_frames(batches, table, self._copied_column_names or [])
                _write_json(stream, frames)
            elif self._inline_row and self.output is None:
                _batch, columns = next(batches)
                for target in self._targets or [self._model.design.target]:
                    stream.write(self._format_single_prediction(columns, target).encode())
            else:
                write_rows(
                    stream,
                    batches,
                    table=table,
                    suffix=self._output_suffix,
                    keep_columns=self._copied_column_names,
                )

    def _open_output(self, table: Table) -> AbstractContextManager[BinaryIO]:
        """Open stdout or the `output` file, which may be neither the model nor part of `table`."""
        if self.output is None:
            return terminal.open_buffered_stdout(is_json=self.json)
        input_paths = [*table.paths, expand_user(self.model_path)]
        return open_atomic_writer(self.output, input_paths, "JSON" if self.json else None)

    def _build_prediction_columns(self, predicted: BatchPrediction) -> PredictionColumns:
        """Return the output columns for one batch, and count its incomplete rows."""
        incomplete_mask = np.isnan(predicted.prediction)
        if self._targets:
            incomplete_mask = incomplete_mask.all(axis=1)
        if predicted.unseen_mask is not None and str(self.unseen).casefold() == "blank":
            incomplete_mask &= np.logical_not(predicted.unseen_mask)  # blank on request
        self._incomplete_row_count += int(incomplete_mask.sum())
        if self._inline_row and self._incomplete_row_count:
            raise DataError(
                "No prediction: a value is missing, or outside what a function accepts.",
                code="no_prediction",
            )
        columns: PredictionColumns = {self._prediction_column_name: predicted.prediction}
        if predicted.lower is not None:
            columns |= {"lower": predicted.lower, "upper": predicted.upper}
        if self._targets:
            columns = {
                f"{name}_{target}": matrix[:, index]
                for index, target in enumerate(self._targets)
                for name, matrix in columns.items()
            }
        if "extrapolated" in self._flag_column_names:
            all_false = np.zeros(len(predicted.batch), bool)
            masks = [all_false, *predicted.extrapolation_masks.values()]
            columns["extrapolated"] = np.any(masks, axis=0)
        if "unseen" in self._flag_column_names and predicted.unseen_mask is not None:
            columns["unseen"] = predicted.unseen_mask
        return columns

    def _format_single_prediction(self, columns: PredictionColumns, target: str) -> str:
        """Return a line such as "price = 274000" for one row, with its interval if requested."""
        predicts_mean = str(self.retransform).casefold() == "mean"
        model = replace(self._model, design=replace(self._model.design, target=target))
        name = format_predicted_quantity(model, predicts_mean=predicts_mean)
        suffix = f"_{target}" if self._targets else ""
        text = f"{name} = {format_number(columns[self._prediction_column_name + suffix][0], 8)}"
        if self.interval:
            bounds = _(
                "{low} to {high}",
                low=format_number(columns["lower" + suffix][0], 8),
                high=format_number(columns["upper" + suffix][0], 8),
            )
            template = N_("{level:g}% interval for a new row: {bounds}")
            if self.mean:
                template = N_("{level:g}% interval for the {estimand}: {bounds}")
            interval = _(
                template,
                level=float(self.interval) * 100,
                estimand=get_target_estimand(self._model, predicts_mean=predicts_mean),
                bounds=bounds,
            )
            text = _("{prediction}  ({interval})", prediction=text, interval=interval)
        return text + "\n"


def _parse_name_value_pairs(arguments: Sequence[str], features: Sequence[str]) -> dict[str, str]:
    """Parse `arguments` as name=value pairs, or return {} if they are all paths.

    Raise `OptionError` if they mix pairs and paths, or repeat a name.
    """
    paths = list(filter(_is_path, arguments))
    if len(paths) == len(arguments):
        return {}
    if paths:
        raise OptionError(
            "{argument} is not name=value. Give either pairs or "
            'files, and quote a pair that has spaces: "floor area=80".',
            code="invalid_pair",
            argument=quote_text(paths[0]),
        )
    if len(arguments) == 1:  # it may hold several comma-separated pairs, as --predict does
        return dict(parse_option("predict", arguments[0], features))
    pairs = {}
    for argument in arguments:
        name, value = split_pair(argument, features)
        if name in pairs:
            raise OptionError(
                "The name {name} is given twice. For several rows, put them in a file.",
                code="duplicate_pair",
                name=quote_text(name),
            )
        pairs[name] = value
    return pairs


def _is_path(argument: str) -> bool:
    """Return whether `argument` is no name=value pair, although city=Oslo/*.csv looks like one."""
    try:
        return "=" not in argument or bool(expand_pattern(argument))
    except OSError:  # The working directory may be inaccessible.
        return False


def _write_json(stream: BinaryIO, frames: Iterable[pl.DataFrame]) -> None:
    """Write the rows of all `frames` to `stream` as one JSON array of objects."""
    fragments = filter(None, (frame.write_json()[1:-1] for frame in frames))
    stream.write(b"[")
    for index, fragment in enumerate(fragments):
        if index > 0:
            stream.write(b",")
        stream.write(fragment.encode())
    stream.write(b"]\n")
