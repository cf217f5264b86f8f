"""The left side of a formula: the target, its transform and the inverse of that transform."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.formula.terms.expressions import (
    FUNCTIONS,
    INVERSE_TRANSFORMS,
    Expression,
    evaluate_expression,
    find_column_names,
    find_level_tests,
    format_expression,
)
from slopewise.formula.terms.match import evaluate_level_test
from slopewise.io.batch import Batch
from slopewise.io.schema import ColumnKind
from slopewise.linalg.arrays import to_host


@dataclass(frozen=True, kw_only=True)
class Response:
    """The quantity that the terms are fitted to: transform(target + shift) − offset."""

    target: str
    derived: Expression | None = None
    """The expression that computes a target that is not a column, such as a / b."""
    transform: str | None = None
    """The function of the target that is fitted, such as "log"."""
    shift: float = 0.0
    offset: Expression | None = None
    """An expression that is added to the prediction with a fixed coefficient of 1."""

    @property
    def response_name(self) -> str:
        """The response as text, such as "log(y + 2) − log(a)"."""
        text = self.target
        if self.shift:
            text += f" {'+' if self.shift > 0 else '-'} {format_expression(abs(self.shift))}"
        if self.transform:
            text = f"{self.transform}({text})"
        return text if self.offset is None else f"{text} − {format_expression(self.offset)}"

    @property
    def target_columns(self) -> tuple[str, ...]:
        return find_column_names(self.derived) or (self.target,)

    @property
    def target_types(self) -> dict[str, ColumnKind]:
        """The kind that each of `target_columns` is read as."""
        tested_columns = {test[1] for test in find_level_tests(self.derived)}
        return {
            name: "text" if name in tested_columns else "number" for name in self.target_columns
        }

    @property
    def is_target_untransformed(self) -> bool:
        return self.transform is None and self.offset is None

    def add_derived_target(self, batch: Batch) -> Batch:
        """Return `batch` with the derived target, if there is one, added to its numbers."""
        if self.derived is None:
            return batch
        numbers = {name: to_host(values) for name, values in batch.numbers.items()}
        tests = find_level_tests(self.derived)
        results = {test: evaluate_level_test(test, batch.labels[test[1]]) for test in tests}
        with np.errstate(all="ignore"):
            target_values = evaluate_expression(self.derived, numbers | results)
        return replace(batch, numbers=numbers | {self.target: target_values})

    def transform_target(self, batch: Batch) -> Any:
        """Return transform(target + shift) for the rows of `batch`."""
        values = batch.numbers[self.target]
        if self.transform is None:
            return values
        with np.errstate(all="ignore"):
            return FUNCTIONS[self.transform](np.asarray(to_host(values), np.float64) + self.shift)

    def to_target_units(self, fitted: Any) -> Any:
        """Apply the inverse of `transform_target` to the `fitted` values."""
        if self.transform is None:
            return fitted
        with np.errstate(over="ignore"):
            return INVERSE_TRANSFORMS[self.transform](to_host(fitted)) - self.shift
