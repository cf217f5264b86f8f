"""The public result classes: `Fit` and `Comparison`."""

from dataclasses import replace
from typing import Any
lazy from textwrap import shorten

import numpy as np
from numpy.typing import ArrayLike
lazy import polars as pl

from slopewise.api.explanation import ExplanationMixin
from slopewise.api.figures import FiguresMixin
from slopewise.api.model import Model
from slopewise.api.training_results import TrainingResultsMixin
from slopewise.dataset.validation import validate_unchanged
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError, OptionError
from slopewise.i18n import LocalizedMixin
from slopewise.inference.coefficients import CoefficientEstimate
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.model.linear_model import LinearModel
from slopewise.options import ReadOptions
from slopewise.pickling import apply_state, build_state
from slopewise.text import replace_unencodable
lazy from slopewise.api.detached import detach_result
lazy from slopewise.api.history_check import HistoryCheck
lazy from slopewise.dataset.dropped_rows import build_dropped_rows_frame
lazy from slopewise.io.output_files import PathLike, open_atomic_writer
lazy from slopewise.io.workbook_writer import is_workbook_path
lazy from slopewise.reporting.html import render_notebook_summary
lazy from slopewise.reporting.html.notebook import (
    render_training_html,
)
lazy from slopewise.reporting.json_output import build_fit_record, write_history
lazy from slopewise.reporting.scores import build_comparison_records, build_comparison_summary
lazy from slopewise.reporting.summary import build_fit_summary


class Fit(TrainingResultsMixin, ExplanationMixin, FiguresMixin, Model):
    """A `Model` together with its training results: scores, findings, descent and figures.

    `fit` returns it, and `print` shows its summary.

    Notes
    -----
    On more than a few thousand rows, `train`, `fitted`, `residuals`, `row_indices`, `diagnostics`
    and `influence` read the source again, so a `Fit` keeps its source alive. They raise `DataError`
    if the source has changed, or in a pickled `Fit`, which keeps only a sample of the rows.

    A quantile fit has no AIC, BIC, variance inflation or diagnostics.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
    >>> fit
    <slopewise.Fit: y = −0.3 + 2.1·x>
    >>> fit.rows_used, round(fit.r2, 3)
    (5, 0.959)
    """

    __module__ = "slopewise"

    def __init__(self, result: AssessedResult, read_options: ReadOptions) -> None:
        super().__init__(result.model, result.table.paths)
        self._result = result
        self._read_options = read_options

    @property
    def fitted(self) -> FloatArray:
        """Each training row's prediction, on the fitted scale. `row_indices` gives the rows."""
        return self._compute_fitted_and_residuals()[0]

    @property
    def residuals(self) -> FloatArray:
        """Each training row's unweighted residual, on the fitted scale.

        Rows that were dropped or held out have no entry. `row_indices` and `residual_table` match
        the entries to the rows.
        """
        return self._compute_fitted_and_residuals()[1]

    @property
    def row_indices(self) -> IndexArray:
        """The position of each training row in the frame or matrix that was fitted, from 0.

        It matches `fitted` and `residuals` to the data after rows were dropped or held out. It is
        not defined for a file or a Dask collection, for which there is `residual_table`.

        Examples
        --------
        >>> import pandas as pd
        >>> import slopewise as sw
        >>> frame = pd.DataFrame({"x": [1, None, 3, 4], "y": [2, 4, 5, 9]}, index=list("abcd"))
        >>> fit = sw.fit(frame, "y")
        >>> frame["residual"] = pd.Series(fit.residuals, frame.index[fit.row_indices])
        >>> frame["residual"].round(2).to_dict()
        {'a': 0.36, 'b': nan, 'c': -1.07, 'd': 0.71}
        """
        table = self._result.table
        if table.paths or table.is_distributed or self._read_options.transpose:
            raise DataError(
                "row_indices needs a fit of a frame or a matrix in memory, without --transpose. "
                "Use residual_table(), which numbers the rows as their source does.",
                code="row_indices_undefined",
            )
        return self._read_row_numbers() - 1

    def residual_table(self) -> pl.DataFrame:
        """Return each training row's number, fitted value and residual.

        Returns
        -------
        polars.DataFrame
            The columns `row`, `fitted` and `residual`. `row` is the line number in a text file, or
            the row number from 1 in a frame or matrix. For several files or a Dask collection, it
            is only a key to `influence` and `dropped`.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, None, 3, 4], "y": [2, 4, 5, 9]}, "y")
        >>> fit.residual_table()["row"].to_list()
        [1, 3, 4]
        """
        fitted, residuals = self._compute_fitted_and_residuals()
        return pl.DataFrame(
            {"row": self._read_row_numbers(), "fitted": fitted, "residual": residuals}
        )

    @property
    def dropped(self) -> pl.DataFrame:
        """A polars frame of the rows that were dropped.

        Its columns are `row`, numbered as in `residual_table`, then `reason` and, for several
        files, `place`.
        """
        return build_dropped_rows_frame(self._result.scan.dataset, self._result.scan.row_counts)

    @property
    def variance_inflation(self) -> dict[str, float] | None:
        """A dict from each term's name to its variance inflation factor.

        It is None unless the fit is least squares with an intercept.
        """
        inflation = self._result.variance_inflation
        return None if inflation is None else self._to_term_dict(inflation)

    def influence(self) -> pl.DataFrame:
        """Return every training row's leverage, studentised residual and Cook's distance.

        Returns
        -------
        polars.DataFrame
            The columns `row`, numbered as in `residual_table`, `leverage`, `studentised` and
            `cook`.

        Raises
        ------
        DataError
            If the fit is not least squares, is exact, or has absorbed effects.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.influence()["leverage"].round(6).to_list()
        [0.6, 0.3, 0.2, 0.3, 0.6]
        """
        result = self._result
        if result.design.absorbed:
            raise DataError(
                "Absorbed effects hide each row's leverage. Fit them as categories.",
                code="influence_with_fixed_effects",
            )
        if result.diagnostics is None or (fit := result.least_squares_fit) is None:
            raise DataError(
                "Influence is defined for a least-squares fit that has errors left.",
                code="influence_undefined",
            )
        return pl.concat(
            pl.DataFrame(
                {
                    "row": np.asarray(block.batch.row_numbers),
                    **fit.compute_influence(block)._asdict(),
                }
            )
            for block in result.dataset
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `slopewise fit --json` prints.

        Returns
        -------
        dict
            Plain values. Whatever does not apply to the fit is None.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.to_dict()["rows_used"]
        5
        """
        return build_fit_record(self._result)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON. The file holds no training rows.

        Parameters
        ----------
        path : path
            The file to write, which `load` opens. It cannot be one of the input files.

        Raises
        ------
        DataError
            If descent diverged, so that there is no model.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.save("model.json")
        >>> sw.load("model.json").coefficients == fit.coefficients
        True
        """
        if self._result.has_diverged:
            raise DataError(
                "Descent diverged, so there is no model to save. Lower the rate.", code="no_model"
            )
        super().save(path)

    def save_history(self, path: PathLike) -> None:
        """Write the step, the loss and θ for each entry of `history`.

        Parameters
        ----------
        path : path
            A `.csv` or `.xlsx` file.

        Raises
        ------
        OptionError
            If no descent ran.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
        >>> fit.save_history("history.csv")
        """
        if self.descent is None:
            raise OptionError(
                "No descent ran, so there is no history. Use --solver gd.", code="no_descent"
            )
        with open_atomic_writer(path, self._input_paths, "CSV/XLSX") as file:
            write_history(file, self.descent, self._model.design, is_workbook_path(path))

    def check(self, theta: ArrayLike | None = None, loss: ArrayLike | None = None) -> HistoryCheck:
        """Compare the history of your own training loop with this fit's descent.

        Parameters
        ----------
        theta : array-like, optional
            Your θ after each step, with a row for each step and the intercept first.
        loss : array-like, optional
            Your loss after each step.

        Returns
        -------
        HistoryCheck
            It is true if the runs agree. Otherwise its `message` names the likely cause.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
        >>> bool(fit.check(loss=fit.history.loss))
        True
        """
        return HistoryCheck(self._result, theta, loss, self._input_paths)

    def __getstate__(self) -> dict[str, Any]:
        values = {"result": detach_result(self._result), "read_options": self._read_options}
        return build_state(self, values | {"lang": self._lang})

    def __setstate__(self, state: dict[str, Any]) -> None:
        values = apply_state(self, state)
        Fit.__init__(self, values["result"], values["read_options"])
        self._lang = values["lang"]

    def __str__(self) -> str:
        return str(build_fit_summary(self._result))

    def _repr_html_(self) -> str:
        return render_notebook_summary(self._result) + render_training_html(self._result)

    def _read_row_numbers(self) -> IndexArray:
        """Return the number of each training row in its source, in the order of `residuals`."""
        blocks = self._result.dataset
        return np.concatenate([np.asarray(block.batch.row_numbers, np.intp) for block in blocks])

    def _compute_fitted_and_residuals(self) -> tuple[FloatArray, FloatArray]:
        """Read the training rows again. Raise `DataError` if they have changed since the fit."""
        result = self._result
        stats = result.solution.stats
        expected_rss = result.model.statistics.rss
        residual_scale = (expected_rss / stats.weight) ** 0.5
        fitted, residuals = [], []
        rss = 0.0
        for block in result.dataset:
            block_residuals = block.compute_residuals(result.predictor, residual_scale)
            rss += float(block_residuals @ block.apply_weights(block_residuals))
            fitted.append(as_dense(result.design.transform_target(block.batch)) - block_residuals)
            residuals.append(block_residuals)
        validate_unchanged(stats, result.predictor, sum(map(len, residuals)), rss, expected_rss)
        return np.concatenate(fitted), np.concatenate(residuals)

    def _load_complete_model(self) -> LinearModel:
        return replace(self._model, smearing=self._result.smearing)

    def _compute_estimates(self, level: float) -> list[CoefficientEstimate]:
        return self._result.compute_estimates(level)


class Comparison(LocalizedMixin, tuple[Fit, ...]):
    """A tuple with a `Fit` for each formula that `compare` ranked, the best first.

    `print` shows the ranking, as does a notebook.

    Examples
    --------
    >>> import slopewise as sw
    >>> rows = {"x": range(10), "y": [0, 1, 5, 9, 15, 26, 36, 48, 65, 81]}
    >>> ranking = sw.compare(rows, "y ~ x", "y ~ x + x^2")
    >>> ranking
    <slopewise.Comparison: formulas=2, best='y ~ x + x^2'>
    >>> ranking[0].cv.rmse < ranking[1].cv.rmse
    True
    """

    __module__ = "slopewise"

    @property
    def _lang(self) -> str:
        return self[0]._lang

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the records that `slopewise compare --json` prints.

        Returns
        -------
        list of dict
            A record for each formula. It has `aic` where the formulas share a left side, and an F
            test (`f_statistic`, `df` and `p_value`) `against` the largest formula that is nested in
            it.

        Examples
        --------
        >>> import slopewise as sw
        >>> rows = {"x": range(10), "y": [0, 1, 5, 9, 15, 26, 36, 48, 65, 81]}
        >>> ranking = sw.compare(rows, "y ~ x", "y ~ x + x^2")
        >>> ranking.to_dicts()[0]["against"]
        'y ~ x'
        """
        return build_comparison_records([fit._result for fit in self])

    def __str__(self) -> str:
        return str(build_comparison_summary([fit._result for fit in self]))

    def __repr__(self) -> str:
        best = shorten(str(self[0].formula), 120, placeholder=" ...")
        return replace_unencodable(f"<slopewise.Comparison: formulas={len(self)}, best={best!r}>")

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))
