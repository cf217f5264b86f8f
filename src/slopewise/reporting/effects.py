"""The effects of a fit as sentences in the table's own units."""

from dataclasses import replace
from math import isnan
from typing import Any

import numpy as np

from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.values import format_estimand, format_number
from slopewise.formula.terms.expressions import INVERSE_TRANSFORMS, is_condition
from slopewise.i18n import N_, _
from slopewise.linalg.arrays import FloatArray
from slopewise.reporting.effect_selection import Contrast, EffectStatement
from slopewise.text import format_list, join_sentences

_LOG_TRANSFORMS = ("log", "log2", "log10")
_MAX_EXTRA_DIGITS = 3
_EFFECT_TEMPLATES = {
    ("higher", False): N_("{change}, {quantity} is {size} higher"),
    ("higher", True): N_("{change}, {quantity} is {size} higher on average"),
    ("lower", False): N_("{change}, {quantity} is {size} lower"),
    ("lower", True): N_("{change}, {quantity} is {size} lower on average"),
    ("unclear", False): N_("{change}, {quantity} is not clearly different"),
    ("unclear", True): N_("{change}, {quantity} is not clearly different on average"),
}
"""By the direction of an effect, and by whether it differs between the rows."""
_CURVE_TEMPLATES = {
    (True, False): N_("The fitted curve peaks at {name} {peaks}."),
    (False, True): N_("The fitted curve bottoms out at {name} {troughs}."),
    (True, True): N_("The fitted curve peaks at {name} {peaks}, and dips at {troughs}."),
}
"""By whether the curve has peaks, and whether it has troughs."""


def has_percent_effects(result: AssessedResult) -> bool:
    """Return whether the target is a logarithm, so that effects are stated in percent."""
    return result.design.transform in _LOG_TRANSFORMS


def describe_statement(result: AssessedResult, statement: EffectStatement) -> str:
    """Return the sentences of `statement`, in percent if the target is a logarithm."""
    sentences = [_describe_contrast(result, statement, item) for item in statement.contrasts]
    if template := _CURVE_TEMPLATES.get((bool(statement.peaks), bool(statement.troughs))):
        peaks, troughs = (
            format_list((_format_value(result, statement.variable, x) for x in points), 12)
            for points in (statement.peaks, statement.troughs)
        )
        text = _(template, name=statement.variable, peaks=peaks, troughs=troughs)
        # A condition applies to the curve too, so it must come first.
        sentences.insert(len(sentences) if statement.condition else 0, text)
    return join_sentences(sentences)


def _describe_contrast(
    result: AssessedResult, statement: EffectStatement, contrast: Contrast
) -> str:
    """Return one sentence on `contrast`, with its condition and its interval."""
    design = replace(result.design, offset=None)
    values = np.array([contrast.estimate, contrast.lower, contrast.upper])
    is_percent = has_percent_effects(result)
    if is_percent:
        with np.errstate(over="ignore"):
            values = 100 * (INVERSE_TRANSFORMS[str(design.transform)](values) - 1)
        design = replace(design, transform=None)
    direction = "higher" if contrast.estimate > 0 else "lower"
    if contrast.includes_zero:
        direction = "unclear"
    elif direction == "lower":
        values = -values[[0, 2, 1]]
    size, low, high = _format_effect_sizes(values, is_percent)

    response_name = design.response_name
    if not result.model.loss.estimates_mean:
        estimand = format_estimand(result.model.loss, response_name)
        response_name = _("the {quantity}", quantity=estimand)
    elif is_percent:
        response_name = _("the median of {y}", y=response_name)
    elif is_condition(design.derived) and result.design.is_target_untransformed:
        response_name = _("the probability of {condition}", condition=response_name)
    change = _describe_change(result, statement.variable, contrast)
    condition, reference = statement.condition, statement.reference_condition
    if condition and reference:
        response_name = _(
            "the effect on {y} of {variable} going from {start} to {end}",
            y=response_name,
            variable=statement.variable,
            start=_format_value(result, statement.variable, contrast.from_value),
            end=_format_value(result, statement.variable, contrast.to_value),
        )
        change = _(
            "Where {name} is {value} rather than {baseline}",
            name=condition.variable,
            value=_format_value(result, *condition),
            baseline=_format_value(result, *reference),
        )
    # A percentage is averaged on the log scale, so "on average" would misstate it.
    template = _EFFECT_TEMPLATES[direction, statement.is_averaged and not is_percent]
    text = _(template, change=change, quantity=response_name, size=size)
    if condition and not reference:
        value = _format_value(result, *condition)
        text = _(
            "{effect} where {name} is {value}", effect=text, name=condition.variable, value=value
        )
    if not isnan(contrast.lower):
        text = _("{effect} (95% interval: {low} to {high})", effect=text, low=low, high=high)
    if contrast.kind == "extreme_levels":
        text = _(
            "{effect}, the widest gap between any two levels of {name}",
            effect=text,
            name=statement.variable,
        )
    return _("{clause}.", clause=text)


def _describe_change(result: AssessedResult, name: str, contrast: Contrast) -> str:
    """Return what `contrast` compares, such as "With area higher by 100"."""
    start, end = contrast.from_value, contrast.to_value
    match contrast.kind:
        case "step" if result.design.inputs[name] == "date":
            period = _("a year") if end - start > 2 else _("a day")
            return _("With {variable} {period} later", variable=name, period=period)
        case "step":
            step = float(f"{end - start:.1g}")
            return _("With {variable} higher by {step:,.10g}", variable=name, step=step)
        case "ratio":
            return _("With {variable} 10% higher", variable=name)
        case "jump":
            threshold = _format_value(result, name, start)
            return _("Once {name} rises past {threshold}", name=name, threshold=threshold)
    return _(
        "With {variable} {value} rather than {baseline}",
        variable=name,
        value=_format_value(result, name, end),
        baseline=_format_value(result, name, start),
    )


def _format_value(result: AssessedResult, name: str, value: Any) -> str:
    """Format a level, a date or a number of the input `name`."""
    if isinstance(value, str):
        return _("{level}", level=value)  # Chinese puts it in quotation marks.
    if result.design.inputs[name] == "date":
        return str(np.datetime64(int(value // 1), "D"))
    low, high = result.model.ranges[name]
    shared_digits = len(f"{abs(value) / (high - low or 1):.0f}")
    return format_number(value, min(max(7, shared_digits + 4), 15))


def _format_effect_sizes(values: FloatArray, is_percent: bool) -> list[str]:
    """Format an estimate and its bounds with three significant digits, or two below 100%.

    They get up to `_MAX_EXTRA_DIGITS` more, if the bounds, or two percentages, would be equal.
    """
    for extra_digits in range(_MAX_EXTRA_DIGITS + 1):
        texts = []
        for value in values.tolist():
            digits = extra_digits + (2 if is_percent and abs(value) < 100 else 3)
            rounded = float(f"{value:.{digits}g}")
            text = f"{rounded:,.15g}" if 1000 <= abs(rounded) < 1e15 else f"{rounded:g}"
            texts.append(f"{text}%" if is_percent else text)
        compared_texts = texts if is_percent else texts[1:]
        if len(set(compared_texts)) == len(compared_texts) or np.isnan(values[1]):
            break
    return texts
