"""The immutable options with their defaults, and their construction from a user's values."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, get_args
lazy import reprlib

from slopewise.errors import OptionError
from slopewise.i18n import ENGLISH, LOCALES, FormattedValue, _, get_locale
from slopewise.losses import LOSSES
from slopewise.losses.base import Loss
from slopewise.option_parsers import PARSERS
from slopewise.text import format_alternatives, format_suggestion, join_with_commas
lazy from slopewise.losses.penalty import PenaltySpec

Language = Literal["en", "zh"]
Solver = Literal["auto", "exact", "gd", "momentum", "nesterov", "adam"]
ScaleMethod = Literal["standard", "minmax", "none"]
LossName = Literal["squared", "huber", "quantile"]
UnseenPolicy = Literal["error", "blank", "average"]
Retransform = Literal["median", "mean"]
FigureFormat = Literal["png", "svg", "pdf"]

DESCENT_OPTIONS = ("learning_rate", "momentum", "iterations", "batch_size", "epochs", "init")
PAIR_OPTIONS = ("predict", "baseline")
DESCENT_SOLVERS = tuple(name for name in get_args(Solver) if name not in ("auto", "exact"))
CHOICES: dict[str, Collection[str]] = {
    "missing": ("drop", "error", "mean", "fill"),
    "errors": ("classical", "hc0", "hc1", "hc2", "hc3", "hac"),
    "unseen": get_args(UnseenPolicy),
    "retransform": get_args(Retransform),
    "to": ("sql",),
    "solver": get_args(Solver),
    "scale": get_args(ScaleMethod),
    "loss": LOSSES.keys(),
    "figure_format": get_args(FigureFormat),
}
SELECTION_FOLDS = 5
"""The number of folds that select a penalty's strength if `cv` is not set."""
EPOCH_BATCH_SIZE = 32
"""The batch size when `epochs` is given without one."""

type PathLike = str | os.PathLike[str]
Strength = float | Literal["cv"]


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read a file. An option that is None is detected from the file."""

    names: tuple[str, ...] | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    skip_rows: int | None = None
    na: tuple[str, ...] | None = None
    keep_totals: bool = False
    transpose: bool = False
    flags: tuple[str, ...] | None = None
    max_rows: int | None = None
    where: str | None = None
    query: str | None = None


@dataclass(frozen=True, slots=True)
class OutputOptions:
    """The files to write."""

    save: PathLike | None = None
    report: PathLike | None = None
    figures: PathLike | None = None
    figure_format: FigureFormat = "png"
    history: PathLike | None = None
    animation: PathLike | None = None


@dataclass(frozen=True, eq=False)
class FitOptions:
    """What to fit and how. `api.option_specs` describes each option."""

    target: str | None = None
    features: tuple[str, ...] | None = None
    formula: str | None = None
    degree: int = 1
    no_intercept: bool = False
    categorical: tuple[str, ...] = ()
    baseline: tuple[str, ...] = ()
    """Strings of the form "column=level"."""
    absorb: tuple[str, ...] = ()
    weights: str | None = None
    missing: str = "drop"

    solver: str = "auto"
    learning_rate: float | None = None
    momentum: float | None = None
    iterations: int | None = None
    batch_size: int | None = None
    epochs: int | None = None
    init: tuple[float, ...] | None = None
    scale: str = "standard"
    scale_target: bool = False

    ridge: Strength = 0.0
    lasso: Strength = 0.0
    positive: bool = False
    loss: str = "squared"
    quantile: float = 0.5

    test_size: float | None = None
    test: str | None = None
    seed: int = 0
    cv: int | None = None
    cv_groups: str | None = None
    cv_time: str | None = None
    errors: str = "classical"
    lags: int | None = None
    robust: bool = False
    cluster: tuple[str, ...] = ()
    anova: bool = False
    hypothesis: tuple[str, ...] = ()
    marginal_effects: bool = False
    diagnostics: bool = False
    scheduler: str | None = None
    predict: tuple[tuple[str, Any], ...] | None = None

    def __post_init__(self) -> None:
        if self.errors == "hc3":
            object.__setattr__(self, "robust", True)

    @property
    def imputes_missing(self) -> bool:
        return self.missing in ("mean", "fill")

    @property
    def is_stochastic(self) -> bool:
        return self.batch_size is not None or self.epochs is not None

    @cached_property
    def requests_descent(self) -> bool:
        """Whether the model takes its parameters from gradient descent, and not the optimum."""
        is_tuned = any(getattr(self, name) is not None for name in DESCENT_OPTIONS)
        return is_tuned or self.solver in DESCENT_SOLVERS

    @property
    def update_rule(self) -> str:
        if self.solver in DESCENT_SOLVERS:
            return self.solver
        return "gd" if self.momentum is None else "momentum"

    @property
    def is_penalized(self) -> bool:
        return bool(self.ridge or self.lasso)

    @property
    def is_regularized(self) -> bool:
        """Whether a penalty or the `positive` constraint applies. Dependent terms are then kept."""
        return self.is_penalized or self.positive

    @property
    def selects_strength(self) -> bool:
        return "cv" in (self.ridge, self.lasso)

    @property
    def penalty_spec(self) -> PenaltySpec:
        return PenaltySpec(self.ridge, self.lasso, self.scale, self.scale_target, self.positive)

    @property
    def requested_covariance(self) -> str | None:
        """The key of the requested covariance estimator, or None for the loss's default."""
        if self.cluster:
            return "cluster"
        if self.robust:
            return "hc3"
        return None if self.errors == "classical" else self.errors

    @property
    def loss_type(self) -> type[Loss]:
        return LOSSES[self.loss]

    def build_loss(self) -> Loss:
        """Return the loss, with its parameter taken from the option that it declares."""
        option = self.loss_type.parameter_option
        return self.loss_type(getattr(self, option)) if option else self.loss_type()


DEFAULTS = FitOptions()
NO_OUTPUTS = OutputOptions()
_READ_DEFAULTS = ReadOptions()


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`."""
    return "--feature" if name == "features" else "--" + name.replace("_", "-")


def parse_options(
    values: Mapping[str, Any], column_names: Collection[str] = ()
) -> tuple[FitOptions, ReadOptions, OutputOptions]:
    """Parse the user's option `values`, in which None selects the default.

    `column_names` are kept whole where text is split into name=value pairs.
    Raise `OptionError` for an unknown name or an invalid value.
    """
    kwargs: dict[type, dict[str, Any]] = {FitOptions: {}, ReadOptions: {}, OutputOptions: {}}
    for name, value in values.items():
        if name == "intercept":  # An alias for the negation of `no_intercept`.
            name = "no_intercept"
            value = None if value is None else not parse_option(name, value)
        if name not in _OPTION_CLASSES:
            known_names = [*_OPTION_CLASSES, "lang"]
            hint = format_alias_hint(name, str) or format_suggestion(name, known_names)
            if name in ("by", "groupby"):
                hint = _(" For a model of each group, call fit_groups.")
            raise OptionError(
                "There is no option {name!r}.{hint}", code="unknown_option", name=name, hint=hint
            )
        if value is not None:
            kwargs[_OPTION_CLASSES[name]][name] = parse_option(name, value, column_names)
    fit_values, read_values, output_values = kwargs.values()
    return (
        FitOptions(**fit_values) if fit_values else DEFAULTS,
        ReadOptions(**read_values) if read_values else _READ_DEFAULTS,
        OutputOptions(**output_values) if output_values else NO_OUTPUTS,
    )


def resolve_locale(lang: str | None) -> str:
    """Return the first that is set of `lang`, the current locale, `SLOPEWISE_LANG` and English."""
    requested = lang or get_locale("") or os.environ.get("SLOPEWISE_LANG") or ENGLISH
    return _parse_choice("--lang" if lang else "SLOPEWISE_LANG", requested, LOCALES)


def format_alias_hint(name: str, format_name: Callable[[str], str]) -> str:
    """Return a sentence that names the equivalents of another library's option `name`, or ""."""
    if name not in _FOREIGN_NAMES:
        return ""
    return _(" Use {options}.", options=format_alternatives(map(format_name, _FOREIGN_NAMES[name])))


def parse_option(name: str, value: Any, column_names: Collection[str] = ()) -> Any:
    """Convert `value` to the type of the option `name`. Raise `OptionError` if it is invalid."""
    if name in CHOICES:
        return _parse_choice(format_flag(name), value, CHOICES[name])
    if name not in PARSERS:
        return value
    convert, is_valid, expected = PARSERS[name]
    try:
        converted = convert(value, column_names) if name in PAIR_OPTIONS else convert(value)
        if is_valid(converted):
            return converted
    except OptionError:
        raise
    except TypeError, ValueError, OverflowError:
        pass
    if isinstance(expected, range):
        expected = _("a whole number from {low} to {high:,}", low=expected[0], high=expected[-1])
    raise OptionError(
        "{flag} must be {expected}, not {value}.",
        code="invalid_option",
        flag=format_flag(name),
        expected=_(expected),
        value=FormattedValue.from_value(value, reprlib.repr(value)),
    )


def _parse_choice(flag: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` in lowercase. Raise `OptionError` unless that is one of `choices`."""
    choice = str(value).casefold()
    if choice not in choices:
        raise OptionError(
            "{flag} must be one of {choices}, not {value!r}.",
            code="invalid_option",
            flag=flag,
            choices=join_with_commas(choices),
            value=value,
        )
    return choice


_OPTION_CLASSES = {
    field.name: option_class
    for option_class in (FitOptions, ReadOptions, OutputOptions)
    for field in fields(option_class)
}
_FOREIGN_NAMES = {
    "alpha": ("learning_rate", "ridge", "lasso"),
    "fit_intercept": ("no_intercept",),
    "random_state": ("seed",),
    "sample_weight": ("weights",),
    "max_iter": ("iterations",),
    "na_values": ("na",),
    "cov_type": ("errors", "cluster"),
    "maxlags": ("lags",),
    "locale": ("lang",),
    "lr": ("learning_rate",),
    "groups": ("cluster", "cv_groups"),
    "cov_kwds": ("cluster", "lags"),
    "subset": ("where",),
    "q": ("quantile",),
    "sep": ("separator",),
    "nrows": ("max_rows",),
    "sheet_name": ("sheet",),
}
"""For option names of other libraries, the equivalents that an error suggests."""
