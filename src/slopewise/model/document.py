"""The JSON document of a model file, declared as msgspec structs. See docs/model-file.md.

The structs give each field's key, type and bounds, in the order in which the fields are written.
Constraints that involve several fields are checked in `deserialization`.
"""

import sys
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.cut import MAX_INTERVALS, IntervalIndicator
from slopewise.formula.terms.match import LevelComparison
from slopewise.formula.terms.power import Power
from slopewise.formula.terms.spline import MAX_KNOTS, MAX_SPLINE_DEGREE, SplineBasisFunction
from slopewise.io.schema import ColumnForm, ColumnKind
from slopewise.option_parsers import MAX_DEGREE

FORMAT_NAME = "slopewise model"
GROUPED_FORMAT_NAME = "slopewise grouped model"
FORMAT_VERSION = 2

FiniteFloat = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
NonNegativeInt = Annotated[int, Meta(ge=0, le=2**63 - 1)]
PositiveInt = Annotated[int, Meta(ge=1, le=2**63 - 1)]

# msgspec supports neither recursive aliases nor unions of untagged structs, so `deserialization`
# converts the contents of these two.
type ExpressionEntry = Any
"""A column name, a number, or `[function or operator, operand, …]`."""
type TermEntry = str | Annotated[list[Any], Meta(min_length=1)]
"""A column name, or a list of `FactorEntry`s to multiply."""


class FactorEntry(Struct):
    """The base class of saved factors. A subclass has the fields of its `factor_type`, in order."""

    factor_type: ClassVar[type]


class PowerEntry(FactorEntry):
    """A saved `Power`."""

    factor_type = Power
    base: ExpressionEntry
    exponent: Annotated[int, Meta(ge=1, le=MAX_DEGREE)]
    center: Annotated[float, Meta(ge=-1e100, le=1e100)] = field(name="centre")


class ComparisonEntry(FactorEntry):
    """A saved `LevelComparison`."""

    factor_type = LevelComparison
    column: str
    operator: Literal["==", "!="]
    level: str


class LevelEntry(FactorEntry):
    """A saved `LevelIndicator`."""

    factor_type = LevelIndicator
    column: str
    level: str
    has_baseline: bool


class SplineEntry(FactorEntry):
    """A saved `SplineBasisFunction`."""

    factor_type = SplineBasisFunction
    base: ExpressionEntry
    degree: Annotated[int, Meta(ge=1, le=MAX_SPLINE_DEGREE)]
    is_natural: bool
    knots: Annotated[list[FiniteFloat], Meta(min_length=2, max_length=MAX_KNOTS + 2)]
    number: PositiveInt


class IntervalEntry(FactorEntry):
    """A saved `IntervalIndicator`."""

    factor_type = IntervalIndicator
    base: ExpressionEntry
    breaks: Annotated[list[FiniteFloat], Meta(min_length=2, max_length=MAX_INTERVALS + 1)]
    is_right_closed: bool
    number: PositiveInt
    has_baseline: bool


FACTOR_ENTRY_TYPES: dict[str, type[FactorEntry]] = {
    "exponent": PowerEntry,
    "operator": ComparisonEntry,
    "level": LevelEntry,
    "knots": SplineEntry,
    "breaks": IntervalEntry,
}
"""Saved factors have no type tag: the first of these keys that a factor has gives its type."""


class InputEntry(Struct, omit_defaults=True):
    """A column that the terms read. Numbers and dates have a `range`, and text has `levels`."""

    name: str
    kind: ColumnKind
    range: Annotated[list[FiniteFloat], Meta(min_length=2, max_length=2)] | None = None
    imputed_value: FiniteFloat | None = field(name="fill", default=None)
    levels: list[str] | None = None
    spellings: dict[str, str] | None = None
    row_counts: list[Annotated[int, Meta(ge=1, le=2**53 - 1)]] | None = field(
        name="rows", default=None
    )
    dropped_levels: list[str] | None = field(name="dropped", default=None)
    declared_order: list[str] | None = field(name="order", default=None)


class ColumnEntry(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The saved fields of a `Column`. The defaults describe plain numbers."""

    kind: ColumnKind = "number"
    form: ColumnForm = ""
    unit: str = ""
    decimal: Literal[".", ",", "?"] | None = None
    is_grouped: bool = False
    day_first: bool | None = None
    is_declared: bool = False


class SchemaEntry(Struct, omit_defaults=True):
    """A saved `Schema`."""

    columns: dict[str, ColumnEntry]
    missing: list[str]
    separator: str | None
    encoding: str | None
    has_header: bool
    flags: list[Annotated[str, Meta(pattern=r"^[^0-9.]")]] = []


class WeightedTermEntry(Struct, array_like=True, forbid_unknown_fields=True):
    """One summand of a `RuleEntry`."""

    term_index: NonNegativeInt
    coefficient: FiniteFloat


class RuleEntry(Struct, array_like=True, forbid_unknown_fields=True):
    """A saved `LinearRelation`. Its indices refer to `RelationsEntry.terms`."""

    term_index: NonNegativeInt
    constant: FiniteFloat
    weighted_terms: list[WeightedTermEntry]


class RelationsEntry(Struct):
    """The linear relations that hold in every training row, with the inputs and terms they use."""

    inputs: list[InputEntry]
    terms: list[TermEntry]
    rules: list[RuleEntry]


class LossEntry(Struct):
    """A saved `Loss`."""

    name: str
    parameter: FiniteFloat


class StatisticsEntry(Struct, omit_defaults=True):
    """A saved `FitStatistics`. The optional fields are required if there are absorbed effects."""

    row_count: PositiveInt = field(name="rows")
    parameter_count: NonNegativeInt = field(name="parameters")
    rss: NonNegativeFloat
    tss: NonNegativeFloat
    has_intercept: bool = field(name="intercept")
    log_weight_sum: FiniteFloat = field(name="log_weights")
    absorbed_count: NonNegativeInt | None = field(name="absorbed", default=None)
    singleton_count: NonNegativeInt | None = field(name="singletons", default=None)
    within_tss: FiniteFloat | None = None


class CovarianceEntry(Struct):
    """A saved `CovarianceEstimate`. Each row of the triangular `root` starts at the diagonal."""

    kind: str
    degrees_of_freedom: PositiveInt
    center: list[FiniteFloat] = field(name="centre")
    root: list[list[FiniteFloat]]
    inestimable_indices: list[NonNegativeInt] = field(name="unknown", default_factory=list)
    lags: int | None = None
    is_clipped: bool = False
    negative_root: list[list[FiniteFloat]] | UnsetType = UNSET
    cluster_counts: dict[str, PositiveInt] | UnsetType = field(name="clusters", default=UNSET)


class EffectsEntry(Struct, omit_defaults=True):
    """The saved `FixedEffects` of one absorbed column."""

    kind: ColumnKind
    levels: Annotated[list[str | int | FiniteFloat], Meta(min_length=1)]
    effects: list[FiniteFloat]
    null_vector: list[FiniteFloat] | None = field(name="marks", default=None)
    spellings: dict[str, str] = field(default_factory=dict)


class DocumentHeader(Struct):
    """The fields that every format version has."""

    format: str
    version: PositiveInt


class ModelDocument(DocumentHeader, kw_only=True, omit_defaults=True):
    """A saved `LinearModel`, in the current format version."""

    target: str
    transform: str | None
    derived: ExpressionEntry = None
    shift: FiniteFloat | None = None
    offset: ExpressionEntry = None
    fills_levels: bool = False
    polynomials: dict[str, int] = field(default_factory=dict)
    target_span: FiniteFloat | None = None
    smearing: Annotated[list[FiniteFloat], Meta(min_length=2, max_length=2)] | None = None
    intercept: bool
    inputs: list[InputEntry]
    weights: str | None
    schema: SchemaEntry
    layouts: Annotated[list[list[str]], Meta(min_length=1)]
    terms: list[TermEntry]
    relations: RelationsEntry | None
    parameters: list[FiniteFloat]
    coefficients: list[FiniteFloat]
    loss: LossEntry | None = None
    statistics: StatisticsEntry = field(name="quality")
    covariance: CovarianceEntry | str = field(name="uncertainty")
    """A string is the reason why the model has no covariance."""
    absorbed: dict[str, EffectsEntry] = field(default_factory=dict)


MAPPING_VALUE_TYPES: dict[str, Any] = {
    "absorbed": EffectsEntry,
    "clusters": int,
    "columns": ColumnEntry,
    "level_counts": list[NonNegativeInt],
    "polynomials": int,
    "spellings": str,
}
"""The value type of each `dict` field above. Error reporting needs it to find an invalid key."""
