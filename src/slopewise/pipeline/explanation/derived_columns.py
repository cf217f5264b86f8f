"""Detection of the input columns that were computed from other inputs, such as a stored square.

Such a column cannot be held constant while its source changes, so it has no effect of its own.
"""

from collections.abc import Iterator

import numpy as np

from slopewise.formula.design import Design
from slopewise.formula.terms.expressions import Expression, evaluate_expression, find_column_names
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.pipeline.explanation.rewriting import substitute_expression

MAX_SEARCHED_COLUMNS = 100
_MIN_ROWS = 8
_SCREENING_ROWS = 24
_MULTIPLE_TOLERANCE = 1e-3
"""Relative to the column's range. It allows for values that were rounded before being stored."""
_QUADRATIC_TOLERANCE = 1e-5
"""Stricter, since a quadratic approximates any smooth function. It allows for single precision."""


def find_derived_columns(design: Design, sample: Batch) -> dict[str, Expression]:
    """Map each derived input of `design` to its expression in the inputs that are not derived.

    A column is derived if, in every row of `sample`, it is a multiple of another's second, third or
    fourth power or logarithm, or of the product of two others; or is a quadratic in another. A
    product of two indicators is not: it is the treatment of a difference-in-differences.
    """
    names = [name for name, kind in design.inputs.items() if kind == "number"]
    if not 1 < len(names) <= MAX_SEARCHED_COLUMNS or len(sample) < _MIN_ROWS:
        return {}
    inputs = design.get_numeric_inputs(sample)
    numbers = {name: np.asarray(as_dense(inputs[name]), np.float64) for name in names}
    derived: dict[str, Expression] = {}
    with np.errstate(all="ignore"):
        for name, basis in _iter_candidates(numbers):
            basis = [substitute_expression(function, derived) for function in basis]
            if name in derived or any(name in find_column_names(function) for function in basis):
                continue
            if expression := _fit_exactly(numbers, name, basis):
                derived = {
                    other: substitute_expression(other_expression, {name: expression})
                    for other, other_expression in derived.items()
                } | {name: expression}
    return derived


def _iter_candidates(numbers: dict[str, FloatArray]) -> Iterator[tuple[str, list[Expression]]]:
    """Yield each column, with functions of other columns that span it in a few of the rows."""
    names = list(numbers)
    row_count = len(numbers[names[0]])
    rows = np.linspace(0, row_count - 1, min(row_count, _SCREENING_ROWS)).astype(int)
    x = np.array([values[rows] for values in numbers.values()])
    # A constant in the screened rows would match any other, and an indicator is its own power.
    is_eligible = np.array([_has_distinct_values(values, 3) for values in numbers.values()])
    eligible_indices = np.flatnonzero(is_eligible)
    targets = _normalize_rows(x[eligible_indices])

    def iter_multiples(functions: FloatArray) -> Iterator[tuple[int, str]]:
        """Yield the index of each of `functions` with the name of a column that is its multiple."""
        cosines = np.abs(_normalize_rows(functions) @ targets.T)
        for function_index, target_index in np.argwhere(cosines > 1 - _MULTIPLE_TOLERANCE**2):
            yield function_index, names[eligible_indices[target_index]]

    sources = x[eligible_indices]
    for exponent in (2.0, 3.0, 4.0):
        for index, name in iter_multiples(sources**exponent):
            yield name, [("^", names[eligible_indices[index]], exponent)]
    for index, name in iter_multiples(np.log(sources)):
        yield name, [("log", names[eligible_indices[index]])]
    left, right = np.triu_indices(len(names), 1)
    for index, name in reversed(list(iter_multiples(x[left] * x[right]))):
        yield name, [("*", names[left[index]], names[right[index]])]

    centered = _normalize_rows(sources - sources.mean(axis=1, keepdims=True))
    q = np.linalg.qr(np.nan_to_num(centered)[..., None] ** [0, 1, 2]).Q
    explained = ((centered @ q) ** 2).sum(axis=2)
    is_curved = np.abs(centered @ centered.T) < 1 - 1e-9
    for source_index, target_index in np.argwhere((explained > 1 - 1e-9) & is_curved):
        source = names[eligible_indices[source_index]]
        if _has_distinct_values(numbers[source], 5):
            deviation = ("-", source, float(numbers[source].mean()))
            yield names[eligible_indices[target_index]], [1.0, deviation, ("^", deviation, 2.0)]


def _has_distinct_values(values: FloatArray, count: int) -> bool:
    """Return whether there are at least `count` distinct `values`."""
    return len(set(values[:_SCREENING_ROWS].tolist())) >= count or len(np.unique(values)) >= count


def _normalize_rows(matrix: FloatArray) -> FloatArray:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


def _fit_exactly(
    numbers: dict[str, FloatArray], name: str, basis: list[Expression]
) -> Expression | None:
    """Return the linear combination of `basis` that equals the column `name`, or None."""
    target = numbers[name]
    columns = [np.broadcast_to(evaluate_expression(item, numbers), target.shape) for item in basis]
    matrix = np.column_stack(columns)
    norms = np.linalg.norm(matrix, axis=0)
    if not np.isfinite(matrix / norms).all():
        return None
    coefficients = np.linalg.lstsq(matrix / norms, target)[0] / norms
    tolerance = _MULTIPLE_TOLERANCE if len(basis) == 1 else _QUADRATIC_TOLERANCE
    if not np.abs(matrix @ coefficients - target).max() <= tolerance * np.ptp(target):
        return None
    first, *others = (("*", c, item) for c, item in zip(coefficients.tolist(), basis, strict=True))
    expression: Expression = first
    for summand in others:
        expression = "+", expression, summand
    return expression
