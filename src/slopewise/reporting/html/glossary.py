"""The glossary of the report: a definition of each metric, under its label in the tables."""

import re
from collections.abc import Iterable

from slopewise.i18n import _


def _build_metric_definitions() -> dict[str, str]:
    """Return each definition by its label, both in the current locale."""
    return {
        _("average error"): _("The MAE: the mean size of the errors, in the target's units."),
        _("coefficient"): _(
            "The change in the prediction when its term rises by 1 and the others stay."
        ),
        _("std. error"): _(
            "How much the coefficient would vary from one sample of rows to the next."
        ),
        **dict.fromkeys(
            (_("{kind} error", kind=f"HC{variant}") for variant in range(4)),
            _("A standard error that allows the errors to differ in size."),
        ),
        _("{kind} error", kind="HAC"): _(
            "A standard error that allows neighbouring rows to have correlated errors."
        ),
        _("clustered error"): _(
            "A standard error that allows a cluster's rows to have correlated errors."
        ),
        _("kernel error"): _(
            "A quantile's standard error, from how densely rows lie near the fit."
        ),
        "t": _("The coefficient divided by its standard error."),
        "p": _("How often chance alone would give so large a value, if the true one were zero."),
        _("95% interval"): _("Such an interval holds the true value in 95 samples of 100."),
        _("std. coef."): _("The coefficient in standard deviations of its term and of the target."),
        _("optimum"): _("The coefficients with the lowest possible loss."),
        "R²": _(
            "The share of the variation that the model explains: 1 is all of it, and 0 is no "
            "better than a constant."
        ),
        _("R² drop"): _("A column's importance: the R² that the other columns cannot make up."),
        _("effect"): _("The change in the prediction through all of a column's terms, averaged."),
        _("adjusted"): _("R², lowered for the number of coefficients."),
        _("within R²"): _("The share that the terms explain of what absorbed effects leave."),
        _("residual SD"): _("The estimated standard deviation of the errors."),
        "F": _("A test of whether some terms, or all, together explain anything."),
        _("df"): _("Degrees of freedom: the number of coefficients that are tested together."),
        "AIC": _("With BIC, a score for comparing models of the same rows. Lower is better."),
        _("RMSE"): _("The root of the mean squared error. Large misses count most."),
        "MAE": _("The mean size of the errors."),
        _("range accuracy"): _(
            "100% minus the MAE as a share of the target's range in training. A wide range "
            "flatters it, so even a useless model can score over 80%."
        ),
        _("pinball loss"): _("The mean error, with the two sides weighted to suit the quantile."),
        _("rows below"): _("The share of the rows that lie below their prediction."),
        _("CV"): _("Cross-validation: each part of the rows is predicted by a fit of the others."),
        _("leverage"): _("How unusual a row's features are, from 0 to 1."),
        _("studentised residual"): _("A row's error, in standard deviations of the others' fit."),
        _("Cook's distance"): _("How far the fit would move without the row. Over 1 is far."),
    }


def select_glossary_entries(labels: Iterable[str]) -> list[tuple[str, str]]:
    """Return `(name, definition)` for each metric that occurs as a whole word in `labels`."""
    text = "\n".join(labels)
    return [
        (name, definition)
        for name, definition in _build_metric_definitions().items()
        if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text, re.ASCII)
    ]
