"""The rules on which options, losses and kinds of table may be combined.

A trait is a fact about a fit's options or, like `wide`, about its table. A loss has the trait
`lacks=X` for everything X that it does not declare.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, get_args

from slopewise.errors import OptionError
from slopewise.i18n import N_, _
from slopewise.losses.base import Capability
from slopewise.options import (
    DEFAULTS,
    DESCENT_OPTIONS,
    FitOptions,
    OutputOptions,
    ReadOptions,
    parse_options,
)

_FLAG_TRAITS = (
    *("formula", "features", "categorical", "baseline", "ridge", "lasso", "robust", "cluster"),
    *("anova", "hypothesis", "test", "test_size", "cv_groups", "cv_time", "absorb", "no_intercept"),
    "positive",
)
_CHOICE_TRAITS = ("solver", "missing", "cv", "errors")


class Conflict(NamedTuple):
    """No trait in `left` may be combined with one in `right`. Both are separated by spaces."""

    left: str
    right: str
    reason: str


# The first conflict that applies gives the reason.
CONFLICTS = (
    Conflict("formula", "features degree", N_(
        "--formula lists the terms itself. Leave out -x and --degree, or the formula.")),
    Conflict("solver=exact", " ".join(DESCENT_OPTIONS), N_(
        "The exact solver takes no steps, so a learning rate, momentum, initial θ, batch size or "
        "step count cannot apply. Use --solver gd.")),
    Conflict("solver=gd", "momentum", N_(
        "Plain descent has no momentum. Use --solver momentum, nesterov or adam.")),
    Conflict("iterations", "epochs", N_(
        "--iterations and --epochs both say how long to train. Give one of them.")),
    Conflict("lasso", "momentum solver=momentum solver=nesterov solver=adam batch_size epochs", N_(
        "The lasso has no gradient at zero, so momentum, Adam and minibatches would never "
        "reach its exact zeros. Use the default solver, or full-batch --solver gd.")),
    Conflict(
        "positive",
        "momentum solver=momentum solver=nesterov solver=adam batch_size epochs", N_(
        "--positive descends by projected gradient descent, which has no momentum, Adam or "
        "minibatches. Use the default solver, or full-batch --solver gd.")),
    Conflict("robust", "cluster", N_(
        "Clustered errors are already robust to unequal variance. Leave out --robust.")),
    Conflict("errors", "robust cluster", N_(
        "--errors, --robust and --cluster each choose the standard errors. Give one of them.")),
    Conflict("lags", "errors=classical errors=hc0 errors=hc1 errors=hc2 errors=hc3", N_(
        "--lags belongs to Newey and West's errors. Give --errors hac.")),
    Conflict("robust cluster errors", "ridge lasso", N_(
        "A penalised fit has no standard errors. Leave out --errors, --robust and --cluster.")),
    Conflict("anova hypothesis", "ridge lasso", N_(
        "A penalised fit has no standard errors to test with. Leave out --anova and "
        "--hypothesis.")),
    Conflict("robust cluster errors anova hypothesis", "positive", N_(
        "A fit with --positive has no standard errors. Leave out --errors, --robust, --cluster, "
        "--anova and --hypothesis, or leave out --positive.")),
    Conflict("test", "test_size", N_(
        "--test and --test-size both say which rows to test on. Give one of them.")),
    Conflict("cv_groups", "cv_time", N_(
        "Folds follow either groups or time. Give one of --cv-groups and --cv-time.")),
    Conflict("cv_groups cv_time", "test_size", N_(
        "--test-size holds out rows at random, which would split groups and mix times. Put "
        "the test rows in a table of their own, and give --test.")),
    Conflict("cv_time", "strength=cv", N_(
        "A strength of cv is chosen on folds that train on later rows too. With --cv-time, "
        "give a number.")),

    Conflict("robust cluster errors", "lacks=requested_covariance", N_(
        "That kind of standard error is not valid for {loss}. Leave out --errors, --robust and "
        "--cluster.")),
    Conflict("anova hypothesis", "lacks=covariance", N_(
        "A fit with {loss} has no standard errors to test with. Leave out --anova and "
        "--hypothesis.")),
    Conflict("quantile", "lacks=quantile", N_(
        "--quantile does not apply to {loss}. Add --loss quantile.")),
    Conflict("ridge lasso", "lacks=penalty", N_(
        "A fit with {loss} takes no penalty. Leave out --ridge and --lasso.")),
    Conflict("positive", "lacks=constraint", N_(
        "A fit with {loss} takes no constraint. Leave out --positive or --loss.")),
    Conflict("strength=cv", "lacks=strength_selection", N_(
        "A strength of cv is chosen by squared error, which does not suit {loss}. Give a number.")),
    Conflict("absorb", "lacks=fixed_effects", N_(
        "A fit with {loss} cannot absorb effects. Leave out --loss, or make the column a "
        "category.")),

    Conflict("absorb", "no_intercept", N_(
        "Absorbed effects hold an intercept already. Leave out --no-intercept.")),
    Conflict("absorb", "strength=cv", N_(
        "A strength of cv cannot be chosen with absorbed effects. Give a number, or make the "
        "column a category.")),
    Conflict("absorb", "robust errors=hc2", N_(
        "HC2 and HC3, which --robust gives, need each row's leverage, and absorbed effects "
        "hide it. Give --errors hc1, or --cluster.")),
    Conflict("cv=2", "strength=cv", N_(
        "Choosing a strength without the held-out fold takes --cv 3 or more.")),

    Conflict("distributed", "batch_size epochs", N_(
        "Minibatch steps are sequential, so a cluster cannot share them. Leave out --batch-size "
        "and --epochs: full-batch descent needs only the Gram matrix.")),
    Conflict("sparse", "formula degree categorical baseline absorb missing=mean missing=fill", N_(
        "A sparse matrix is fitted as it is: formulas, powers, categories and filling would "
        "make it dense. Build those columns first.")),
    Conflict(
        "wide",
        "lacks=wide strength=cv robust cluster errors anova hypothesis batch_size epochs", N_(
        "The table is too wide for a Gram matrix, which other losses, a strength of cv, standard "
        "errors and minibatches need. Leave that out, or choose fewer features.")),
    Conflict("wide", "absorb", N_(
        "There are too many terms to absorb effects from. Absorb the categories among the "
        "terms too, or use fewer terms.")),
    Conflict("incremental", "descent lacks=incremental strength=cv", N_(
        "partial_fit merges Gram matrices, which give the squared-loss optimum. A chosen descent, "
        "another loss and a strength of cv need all the rows: use fit.")),
)  # fmt: skip
_CAPABILITIES = frozenset(get_args(Capability))
_CONFLICT_SETS = [(set(left.split()), set(right.split()), text) for left, right, text in CONFLICTS]


def collect_traits(options: FitOptions, **table_facts: bool) -> set[str]:
    """Return the traits of `options`, of their loss, and the `table_facts` that are true."""
    loss, covariance = options.loss_type, options.requested_covariance
    traits = {name for name in _FLAG_TRAITS if getattr(options, name)}
    traits |= {name for name in DESCENT_OPTIONS if getattr(options, name) is not None}
    traits |= {f"{name}={getattr(options, name)}" for name in _CHOICE_TRAITS}
    traits |= {f"lacks={name}" for name in _CAPABILITIES.difference(loss.capabilities)}
    derived = {
        "degree": options.degree > 1,
        "quantile": options.quantile != DEFAULTS.quantile,
        "errors": options.errors not in ("classical", "hc3"),
        "lags": options.lags is not None,
        "descent": options.requests_descent,
        "strength=cv": options.selects_strength,
        "distributed": options.scheduler,
        "lacks=covariance": not loss.covariances,
        "lacks=requested_covariance": covariance and covariance not in loss.covariances,
        "lacks=quantile": loss.parameter_option != "quantile",
    }
    return traits | {name for name, holds in (*derived.items(), *table_facts.items()) if holds}


def find_conflict(options: FitOptions, **table_facts: bool) -> str | None:
    """Return why `options` conflict with each other or with the `table_facts`, or else None."""
    traits = collect_traits(options, **table_facts)
    for left, right, reason in _CONFLICT_SETS:
        if not (traits.isdisjoint(left) or traits.isdisjoint(right)):
            conflicting = sorted(traits & left)[0], sorted(traits & right)[0]
            return _(reason, loss=options.loss_type.format_title(), traits=conflicting)
    return None


def validate_combination(options: FitOptions, **table_facts: bool) -> None:
    """Raise `OptionError` if `find_conflict` finds a conflict."""
    if reason := find_conflict(options, **table_facts):
        raise OptionError(reason, code="conflicting_options")


def parse_compatible_options(
    values: Mapping[str, Any], column_names: Collection[str] = ()
) -> tuple[FitOptions, ReadOptions, OutputOptions]:
    """Parse the user's option `values`, and validate their combination before any data is read."""
    options, read_options, output_options = parse_options(values, column_names)
    if any(value is not None and name != "target" for name, value in values.items()):
        validate_combination(options)
    return options, read_options, output_options
