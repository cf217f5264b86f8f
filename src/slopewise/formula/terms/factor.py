"""The protocols of a factor, before and after training, and the data that its methods take."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from slopewise.formula.terms.expressions import (
    Expression,
)
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.linalg.double_double import DoubleDouble

UNSEEN_CODE = -2
"""The code of a level that does not occur in the training rows."""


class DistributionStatistics(NamedTuple):
    """The distribution of an expression's values in the training rows."""

    mean: float = 0.0
    sd: float = 1.0
    minimum: float = 0.0
    maximum: float = 1.0
    quantiles: Mapping[float, float] = {}
    """The quantile at each requested probability."""


class TrainingStatistics(NamedTuple):
    """The statistics of the training rows from which a `FactorSpec` builds its factors."""

    levels: Mapping[str, tuple[str, ...]]
    centers: Mapping[Expression, float]
    distributions: Mapping[Expression, DistributionStatistics]
    resolve_level: Callable[[str, str], str]
    """Takes a column name and a level as the user wrote it, and returns the matching level."""

    def get_distribution(self, base: Expression) -> DistributionStatistics:
        """Return the distribution of `base`, or a placeholder until it has been computed."""
        return self.distributions.get(base, DistributionStatistics())


class FactorInputs(NamedTuple):
    """The column values of one batch, from which factors are computed."""

    numbers: Mapping[str, Any]
    codes: Mapping[str, IndexArray]
    """For each categorical column, each row's level as an index from `level_indices`."""
    level_indices: Mapping[str, Mapping[str, int]]
    unseen: Mapping[str, tuple[BoolArray, FloatArray]]
    """For each column with unseen levels: the mask of those rows, and the level proportions."""
    cache: dict[Any, Any]
    """Intermediate results that the factors of one spline or cut share."""


class PiecewisePolynomial(NamedTuple):
    """A function of `base` that is a polynomial on each segment that `edges` delimit."""

    base: Expression
    edges: tuple[float, ...]
    """They increase. The first and the last segment are unbounded."""
    is_right_closed: bool
    coefficients: FloatArray
    """Indexed by power and segment, with NaN where the function is undefined. The variable is
    `base` minus the segment's lower edge, or minus the first edge in the first segment."""


class SqlBuilder(Protocol):
    """Formats the SQL fragments that `Factor.to_sql` needs."""

    def format_expression(self, expression: Expression) -> str: ...

    def format_piecewise(self, function: PiecewisePolynomial) -> str: ...

    def format_level_lookup(self, column: str, results: Mapping[str, str], default: str) -> str:
        """Return the SQL in `results` for the row's level of `column`, or else `default`."""


class FactorSpec(Protocol):
    """A factor as the formula specifies it, before it is fitted to the training rows."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def spans_constant(self) -> bool:
        """Whether its factors sum to 1, making one collinear with the lower-order term."""

    @property
    def required_quantiles(self) -> Mapping[Expression, Sequence[float]]:
        """The expressions whose distribution it needs, each with its quantile probabilities."""

    def build_factors(
        self, statistics: TrainingStatistics, is_alone: bool, has_baseline: bool
    ) -> Sequence[Factor]:
        """Return the factors that this expands to, one for each column of the design matrix.

        `is_alone` is whether its term has no other factor. If `has_baseline`, the first of a set
        of factors that spans the constant is omitted.
        """


class Factor(Protocol):
    """A fitted factor: a named tuple that `model.document` has a matching struct for."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def name(self) -> str: ...

    @property
    def spec_name(self) -> str:
        """The name of the `FactorSpec` that it was built from."""

    @property
    def is_indicator(self) -> bool:
        """Whether its only values are 0 and 1."""

    def compute_values(self, inputs: FactorInputs) -> Any:
        """Return its value in each row of `inputs`."""

    def compute_double_double(self, inputs: FactorInputs) -> DoubleDouble:
        """Return its values in double-double precision, for iterative refinement."""

    def count_undefined_rows(self, inputs: FactorInputs) -> dict[str, int]:
        """Count the rows without a finite value, for each expression that may be undefined."""

    def to_sql(self, sql: SqlBuilder) -> str:
        """Return its SQL expression, for a row in which `compute_values` is finite."""
