"""Formatting of numbers, names and equations, shared by the summary, figures and report."""

import math
import unicodedata
from collections.abc import Callable
from functools import partial

import numpy as np

from slopewise.descent.run import Descent
from slopewise.formatting.term_layout import select_term_groups
from slopewise.i18n import N_, _
from slopewise.linalg.arrays import FloatArray
from slopewise.losses.base import Loss, LossLabels
from slopewise.model.linear_model import LinearModel
from slopewise.pipeline.result import FitResult
from slopewise.text import format_list, join_clauses

_ZERO_WIDTH_JOINER = "\u200d"

UPDATE_RULE_NAMES = {
    "gd": N_("gradient descent"),
    "momentum": N_("descent with momentum"),
    "nesterov": N_("Nesterov's descent"),
    "adam": "Adam",
}
SCALING_NAMES = {
    "standard": N_("standard scaling"),
    "minmax": N_("min-max scaling"),
    "none": N_("no scaling"),
}
_PENALTY_STRENGTH_TEMPLATES = {
    "ridge": N_("ridge {strength:.4g}"),
    "lasso": N_("lasso {strength:.4g}"),
}
_PENALTY_SENTENCE_TEMPLATES = {
    # The keys are (is_cross_validated, has_lasso).
    (False, False): N_("Penalty: {strengths}."),
    (False, True): N_("Penalty: {strengths}; {zero_count:,} of {slope_count:,} slopes are zero."),
    (True, False): N_("Penalty: {strengths}, chosen by {fold_count}-fold cross-validation."),
    (True, True): N_(
        "Penalty: {strengths}, chosen by {fold_count}-fold cross-validation; "
        "{zero_count:,} of {slope_count:,} slopes are zero."
    ),
}


def get_loss_labels(loss: Loss) -> LossLabels:
    """Return the labels of `loss`, with the estimand and the score translated and filled."""
    labels = loss.labels
    if loss.estimates_mean:
        return labels._replace(estimand=_("mean"), score=_("RMSE"))
    values = {"name": loss.name, "parameter": loss.parameter}
    return labels._replace(estimand=_(labels.estimand, **values), score=_(labels.score, **values))


def format_number(value: float | None, digits: int = 6) -> str:
    """Format `value` to `digits` significant digits, or as "–" if it is None or NaN.

    A value below 1e12 that would need a positive exponent is written as an integer instead.
    """
    if value is None or math.isnan(value):
        return "–"
    if 10**digits - 0.5 <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"  # Adding 0.0 turns -0.0 into 0.0.


def format_p_value(value: float | None) -> str:
    """Format a p-value with 3 decimals or, below 0.001, an exponent. None or NaN gives "–"."""
    if value is None or math.isnan(value):
        return "–"
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.3f}" if value >= 1e-3 else f"{value:.1e}"


def format_interval(lower: float | None, upper: float | None) -> str:
    """Format the bounds with four digits, or as many more as distinguish them."""
    if lower is None or upper is None or not lower < upper:
        return format_number(None)
    common_digits = len(f"{abs(lower / 2 + upper / 2) / (upper - lower):.0f}")
    digits = max(4, common_digits + 2)
    return _("{low} to {high}", low=format_number(lower, digits), high=format_number(upper, digits))


def format_share(fraction: float) -> str:
    """Format `fraction` as a percentage, which is 100% only if the fraction is 1."""
    return _("over 99.9%") if 0.9995 <= fraction < 1 - 1e-12 else f"{fraction:z.1%}"


def capitalize_first_letter(text: str) -> str:
    return text[:1].upper() + text[1:]


def escape_unprintable(text: str) -> str:
    """Return `text` on one line, with control characters escaped so that it is safe to display."""
    if text.isprintable():
        return text
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    """Return `character` if it is printable, a space if it is whitespace, or else its escape."""
    if character.isprintable() or character == _ZERO_WIDTH_JOINER:
        return character
    if character.isspace() or unicodedata.category(character) == "Zs":
        return " "
    return character.encode("unicode_escape").decode()


def estimate_term_importances(model: LinearModel) -> FloatArray:
    """Return each slope times its term's training range, or times 1 if `model` has no range.

    This substitutes for `FitExplainer.term_importances` when the training rows are unavailable.
    """
    spans = (np.ptp(model.ranges.get(name, (0, 1))) for name in model.design.names)
    return np.asarray(model.coefficients[1:] * np.fromiter(spans, float))


def format_fit_equation(result: FitResult, max_terms: int = 8, digits: int = 6) -> str:
    """Apply `format_equation` to the model of `result`, ranking its terms by their variables."""
    return format_equation(
        result.model, lambda: result.explainer.term_importances, max_terms, digits
    )


def format_equation(
    model: LinearModel,
    compute_importances: Callable[[], FloatArray] | None = None,
    max_terms: int = 8,
    digits: int = 6,
) -> str:
    """Format `model` as an equation such as "price = 89597.9 + 139.211·area − 8738.02·rooms".

    With more than `max_terms` nonzero slopes, each category or spline is one summand, and only the
    `max_terms` most important summands are shown. `compute_importances` defaults to
    `estimate_term_importances`.
    """
    design = model.design
    intercept, *slopes = model.coefficients.tolist()
    nonzero_indices = np.flatnonzero(model.coefficients[1:]).tolist()
    if model.statistics.is_exact:
        nonzero_indices = [
            index
            for index in nonzero_indices
            if not _is_rounding_noise(model, design.names[index], slopes[index])
        ]
    if len(nonzero_indices) <= max_terms:
        groups = {design.names[index]: [index] for index in nonzero_indices}
    else:
        compute_importances = compute_importances or partial(estimate_term_importances, model)
        groups = select_term_groups(design, nonzero_indices, compute_importances, max_terms)

    def format_summand(coefficient: float, suffix: str = "") -> str:
        return (
            ("− " if coefficient < 0 else "+ ") + format_number(abs(coefficient), digits) + suffix
        )

    summands = []
    if intercept and not _is_rounding_noise(model, "", intercept):
        summands.append(format_summand(intercept))
    for name, (index, *other_indices) in groups.items():
        if other_indices:
            summands.append("+ " + _("the terms of {name}", name=name))
        else:
            summands.append(format_summand(slopes[index], f"·{design.names[index]}"))
    summands = summands or [format_summand(0.0)]
    if omitted_count := len(nonzero_indices) - sum(map(len, groups.values())):
        summands.append("+ " + _("… ({count:,} more)", count=omitted_count))
    summands += ["+ " + _("the effect of {name}", name=name) for name in design.absorbed]
    sign, _space, right_side = " ".join(summands).partition(" ")
    right_side = escape_unprintable(sign.strip("+") + right_side)
    return f"{format_estimand(model.loss, design.response_name)} = {right_side}"


def get_target_estimand(model: LinearModel, *, predicts_mean: bool = False) -> str:
    """Return what a prediction in the target's units estimates: its mean, median or quantile."""
    if model.predicts_median and not predicts_mean:
        return _("median")
    return get_loss_labels(model.loss).estimand


def format_predicted_quantity(model: LinearModel, *, predicts_mean: bool = False) -> str:
    """Name a prediction: "price" or, if the target was transformed, "median of price"."""
    if not model.predicts_median:
        return format_estimand(model.loss, model.design.target)
    estimand = get_target_estimand(model, predicts_mean=predicts_mean)
    return escape_unprintable(_("{estimand} of {y}", estimand=estimand, y=model.design.target))


def format_estimand(loss: Loss, target: str) -> str:
    """Name what `loss` estimates of `target`: "price" for its mean, or "0.9 quantile of price"."""
    if not loss.estimates_mean:
        target = _("{estimand} of {y}", estimand=get_loss_labels(loss).estimand, y=target)
    return escape_unprintable(target)


def _is_rounding_noise(model: LinearModel, name: str, coefficient: float) -> bool:
    """Return whether `model` fits exactly, and the term `name` contributes only rounding error.

    Only the intercept, whose `name` is "", and untransformed columns are tested.
    """
    statistics = model.statistics
    if not statistics.is_exact or (name and name not in model.ranges):
        return False
    max_abs_value = max(map(abs, model.ranges[name])) if name else 1.0
    target_sd = (statistics.tss / statistics.row_count) ** 0.5
    return bool(abs(coefficient) * max_abs_value < 1e-11 * target_sd)


def describe_descent_method(descent: Descent, result: FitResult) -> str:
    """Describe the settings of `descent`, as in "gradient descent at rate 0.01, no scaling"."""
    rule = _(UPDATE_RULE_NAMES[descent.rule])
    if descent.is_variance_reduced:
        rule = _("variance-reduced {rule} (SVRG)", rule=rule)
    learning_rate = f"{descent.learning_rate:.4g}"
    if descent.has_rate_decay:
        method = _("{rule} at rate {rate} and falling", rule=rule, rate=learning_rate)
    else:
        method = _("{rule} at rate {rate}", rule=rule, rate=learning_rate)
    if descent.rule in ("momentum", "nesterov"):
        momentum = descent.hyperparameters.momentum
        method = _("{method} (momentum {momentum:.4g})", method=method, momentum=momentum)
    if descent.batch_size:
        method = _(
            "{method} in batches of {batch_size:,}", method=method, batch_size=descent.batch_size
        )
    scaling = _(SCALING_NAMES[result.options.scale])
    if result.options.scale_target:
        scaling = _("{scaling} of features and target", scaling=scaling)
    return join_clauses([method, scaling])


def describe_objective(result: FitResult) -> list[str]:
    """Return sentences on the penalty, the loss and the optimality, or none for least squares."""
    solution = result.solution
    sentences = []
    if solution.penalty.has_strength:
        sentences.append(_describe_penalty(result))
    if solution.penalty.positive:
        slopes = result.predictor.slopes
        constraint = _(
            "The slopes are constrained to be non-negative; {zero_count:,} of {slope_count:,} are "
            "zero.",
            zero_count=int((slopes == 0).sum()),
            slope_count=len(slopes),
        )
        sentences.append(constraint)
    if solution.is_singular:
        sentences.append(_("The terms are linearly dependent, so other slopes may fit as well."))
    if minimum := solution.minimum:
        loss_description = _(
            get_loss_labels(solution.loss).description,
            name=solution.loss.name,
            parameter=format_number(solution.loss.parameter, 4),
            scale=format_number(minimum.scale, 4),
            fraction=minimum.tail_fraction,
        )
        sentences.append(loss_description)
    if solution.optimality is not None:
        tolerance = max(solution.optimality, 1e-16)
        sentences.append(
            _("The optimum's conditions hold to {tolerance:.0e}.", tolerance=tolerance)
        )
    return sentences


def _describe_penalty(result: FitResult) -> str:
    """Return a sentence on the nonzero penalty strengths, their selection and the zero slopes."""
    solution = result.solution
    slopes = result.predictor.slopes
    strengths = [
        _(template, strength=strength)
        for name, template in _PENALTY_STRENGTH_TEMPLATES.items()
        if (strength := getattr(solution.penalty, name))
    ]
    is_cross_validated = bool(solution.selection)
    has_lasso = bool(solution.penalty.lasso) and not solution.penalty.positive
    return _(
        _PENALTY_SENTENCE_TEMPLATES[is_cross_validated, has_lasso],
        strengths=format_list(strengths),
        fold_count=len(solution.folds),
        zero_count=int((slopes == 0).sum()),
        slope_count=len(slopes),
    )
