"""A fit's result together with its findings and notes, which are computed on first use."""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any, Self, cast

from slopewise.diagnostics import Assessment, Diagnostics, assess_fit
from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Finding
from slopewise.i18n import Message
from slopewise.option_spelling import spell_options, use_flag_spelling
from slopewise.pipeline.result import FitResult
lazy from slopewise.diagnostics import notes
lazy from slopewise.diagnostics.checks.residuals import RESIDUAL_FINDING_KINDS
lazy from slopewise.diagnostics.gradient_check import GradientCheck
lazy from slopewise.diagnostics.residual_sums import MAX_INFLUENTIAL_ROWS
lazy from slopewise.diagnostics.self_check import check_objective_gradient


class _SpelledProperty[T]:
    """A property that is cached, and pickled, with options as flags, and respelled when read."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, result: AssessedResult | None, owner: object = None) -> T:
        if result is None:
            return cast(T, self)
        if self._name not in vars(result):
            with use_flag_spelling():
                self.__set__(result, self._compute(result))
        return cast(T, result.spell_options(vars(result)[self._name]))

    def __set__(self, result: AssessedResult, value: T) -> None:
        vars(result)[self._name] = value


class AssessedResult(FitResult):
    @classmethod
    def from_result(cls, result: FitResult) -> Self:
        """Extend `result`, keeping all that it has cached."""
        assessed = cls(*(getattr(result, field.name) for field in fields(result)))
        vars(assessed).update(vars(result))
        if result.options.diagnostics:  # this reads the rows, so do it while they are unchanged
            _ = assessed.diagnostics
        return assessed

    @cached_property
    def context(self) -> AssessmentContext:
        return AssessmentContext(self)

    @property
    def verdict(self) -> str:
        return self.spell_options(self.context.verdict)

    @property
    def convergence_warnings(self) -> list[str]:
        return self.spell_options(self.context.convergence_warnings)

    @cached_property
    def gradient_check(self) -> GradientCheck:
        return check_objective_gradient(self.solution, self.sample)

    @_SpelledProperty
    def assessment(self) -> Assessment:
        return assess_fit(self.context)

    @property
    def brief_assessment(self) -> Assessment:
        """The assessment without the residual checks, if those would read the rows again."""
        if self.allows_extra_pass:
            return self.spell_options(assess_fit(self.context, with_residuals=False))
        return self.assessment

    @_SpelledProperty
    def diagnostics(self) -> Diagnostics | None:
        """The influential rows and residual findings. Computing them examines every row."""
        if not (self.least_squares_fit and self.context.assessed_fit):
            return None
        worst_rows = self.context.full_patterns.extreme_rows[:MAX_INFLUENTIAL_ROWS]
        self.enable_exhaustive_assessment()
        findings = self.assessment.findings
        texts = (finding.text for finding in findings if finding.kind in RESIDUAL_FINDING_KINDS)
        return Diagnostics(tuple(worst_rows), tuple(texts))

    @_SpelledProperty
    def table_notes(self) -> list[str]:
        """The notes on what was done to the rows and columns."""
        return list(notes.iter_table_notes(self.scan, self.solution))

    @property
    def selection_note(self) -> Message | None:
        """The note on how many rows `--where` kept, or None without that option."""
        messages = (note for note in self.table_notes if isinstance(note, Message))
        return next((note for note in messages if note.code == "rows_selected"), None)

    @property
    def fit_notes(self) -> list[str]:
        """The notes on the fit itself."""
        findings = self.assessment.findings if self.model.statistics.is_exact else ()
        return list(notes.iter_fit_notes(self, findings))

    @property
    def unchecked_note(self) -> str | None:
        """The sentence that lists the skipped checks, or None if every check ran."""
        kinds = self.assessment.unchecked
        return notes.describe_unchecked_kinds(kinds) if kinds else None

    def spell_options[T](self, value: T) -> T:
        """Return `value` with the options in its texts spelled for Python or for the command."""
        spelled: Any = value
        match value:
            case str():
                spelled = spell_options(value, (column.name for column in self.table.columns))
            case Finding():
                spelled = value._replace(text=self.spell_options(value.text))
            case Assessment() | Diagnostics():
                spelled = value._replace(findings=self.spell_options(spelled.findings))
            case list() | tuple():
                spelled = type(value)(map(self.spell_options, value))
        return cast(T, spelled)

    def enable_exhaustive_assessment(self) -> None:
        """Base the assessment on every row from now on, at the cost of one more pass."""
        if not self.context.is_exhaustive:
            self.context.is_exhaustive = True
            vars(self.context).pop("patterns", None)
            vars(self).pop("assessment", None)

    def collect_notes(self, assessment: Assessment | None = None) -> list[str]:
        """Return the texts of the findings of `assessment` or of this fit, then the other notes."""
        texts = [finding.text for finding in (assessment or self.assessment).findings]
        return [*texts, *self.table_notes, *self.fit_notes]
