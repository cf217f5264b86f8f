"""The attributes of a `Fit` that describe its training and evaluation."""

from slopewise.diagnostics import Assessment, Diagnostics
from slopewise.diagnostics.result import AssessedResult
from slopewise.i18n import LocalizedMixin
from slopewise.solvers.solution import PenaltyPath
lazy from slopewise.descent.loop import History
lazy from slopewise.descent.run import Descent
lazy from slopewise.diagnostics.gradient_check import GradientCheck
lazy from slopewise.model_selection.cross_validation import CrossValidation
lazy from slopewise.model_selection.metrics import LossScores, Scores


class TrainingResultsMixin(LocalizedMixin):
    """A read-only view of an `AssessedResult`."""

    _result: AssessedResult

    @property
    def rows_read(self) -> int:
        """The number of rows that were read, including any that were dropped or held out."""
        return self._result.row_totals.read

    @property
    def assessment(self) -> Assessment:
        """The findings of all the checks, with the severity of the worst."""
        return self._result.assessment

    @property
    def verdict(self) -> str:
        """A sentence that says whether the result is the optimum, and how that was verified."""
        return self._result.verdict

    @property
    def descent(self) -> Descent | None:
        """The run of gradient descent, or None if none ran."""
        return self._result.descent

    @property
    def gradient_check(self) -> GradientCheck:
        """The check of slopewise's own gradient against central differences."""
        return self._result.gradient_check

    @property
    def diagnostics(self) -> Diagnostics | None:
        """The most influential rows and the findings about the residuals, or None if undefined."""
        return self._result.diagnostics

    @property
    def ridge(self) -> float:
        """The strength of the L2 penalty: the one that was given, or that "cv" chose."""
        return self._result.solution.penalty.ridge

    @property
    def lasso(self) -> float:
        """The strength of the L1 penalty: the one that was given, or that "cv" chose."""
        return self._result.solution.penalty.lasso

    @property
    def selection(self) -> PenaltyPath | None:
        """The path along which "cv" chose a strength, or None if none was chosen."""
        return self._result.solution.selection

    @property
    def optimality(self) -> float | None:
        """The largest relative violation of the optimality conditions. None for least squares."""
        return self._result.solution.optimality

    @property
    def huber_scale(self) -> float | None:
        """The residual scale of Huber's loss, or None for another loss."""
        return self._result.huber_scale

    @property
    def formula(self) -> str | None:
        """The formula that was fitted, or None if the fit had none."""
        return self._result.options.formula

    @property
    def train(self) -> Scores | LossScores:
        """The scores on the training rows. Those of a quantile fit are `LossScores`."""
        return self._result.train

    @property
    def test(self) -> Scores | LossScores | None:
        """The scores on the rows of `test` or `test_size`, or None if there are none."""
        return self._result.test

    @property
    def cv(self) -> CrossValidation | None:
        """The cross-validated scores, or None unless cross-validation was requested."""
        return self._result.cv

    @property
    def notes(self) -> list[str]:
        """The findings and the other notes as sentences, the most important first."""
        return self._result.collect_notes()

    @property
    def history(self) -> History | None:
        """The loss and θ after each step of the descent, or None if none ran."""
        return self.descent.history if self.descent else None
