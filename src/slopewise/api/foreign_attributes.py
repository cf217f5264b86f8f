"""The errors that answer an attribute of another class or library with its equivalent here."""

from typing import Any

from slopewise.i18n import _, get_locale, use_locale
from slopewise.text import format_alternatives

# {the other libraries' names: the expressions that replace them}
_EQUIVALENTS_BY_NAMES = {
    "params": ("coefficients", "intercept", "table()"),
    "coef coef_": ("coefficients",),
    "intercept_": ("intercept",),
    "bse se": ("standard_errors",),
    "tvalues pvalues conf_int": ("table()",),
    "cov_params vcov": ("covariance",),
    "rsquared": ("r2",),
    "rsquared_adj": ("adjusted_r2",),
    "nobs": ("rows_used",),
    "fvalue": ("f_statistic",),
    "f_pvalue": ("f_p_value",),
    "mse_resid scale": ("residual_sd ** 2",),
    "t_test f_test wald_test": ("wald()",),
    "wald_test_terms": ("anova()",),
    "get_prediction": ("predict(rows, interval=0.95)",),
    "feature_names_in_": ("features",),
    "summary2": ("summary()",),
    "resid": ("residuals",),
    "fittedvalues": ("fitted",),
    "get_influence outlier_test": ("influence()",),
    "get_margeff": ("marginal_effects()",),
}
EQUIVALENTS = {
    name: equivalents
    for names, equivalents in _EQUIVALENTS_BY_NAMES.items()
    for name in names.split()
}


FIT_ONLY_MEMBERS = frozenset((
    "animate", "assessment", "check", "cv", "descent", "diagnostics", "dropped",
    "feature_importance", "fitted", "formula", "gradient_check", "history", "huber_scale",
    "influence", "lasso", "marginal_effects", "notes", "optimality", "player", "plot", "plots",
    "predict_grid", "report", "residual_table", "residuals", "ridge", "row_indices", "rows_read",
    "save_figures", "save_history", "selection", "test", "to_dict", "train", "variance_inflation",
    "verdict",
))  # fmt: skip
"""The public members that a `Fit` adds to a `Model`."""


def explain_missing_attribute(
    owner: object, name: str, item_type: type | None = None
) -> str | None:
    """Return why `owner` lacks the attribute `name` and what to use, or None if nothing is known.

    If `owner` is a mapping of models, `item_type` is their class.
    """
    if name.startswith("_") or hasattr(type(owner), name):
        return None
    type_name = type(owner).__name__
    if name in FIT_ONLY_MEMBERS:
        return _(
            "A {type_name} has no attribute {name!r}, because it does not keep the training rows "
            "or their results. Use the Fit that `slopewise.fit` returns, with `where=` to select "
            "one group.",
            code="fit_only_attribute",
            type_name=type_name,
            name=name,
        )
    if item_type and hasattr(item_type, name):
        return _(
            "A {type_name} has no attribute {name!r}, because it holds a model for each group or "
            "target. Select one model, as in `fits[key].{name}`.",
            code="model_only_attribute",
            type_name=type_name,
            name=name,
        )
    if not (equivalents := EQUIVALENTS.get(name)):
        return None
    prefix = "fits[key]" if item_type else ""
    if not any(equivalents[0].startswith(member) for member in dir(item_type or type(owner))):
        prefix = "Fit"
    return _(
        "A {type_name} has no attribute {name!r}. Use {equivalent}.",
        code="foreign_attribute",
        equivalent=format_alternatives(f"`{prefix}.{equivalent}`" for equivalent in equivalents),
        type_name=type_name,
        name=name,
    )


def raise_attribute_error(owner: Any, name: str, item_type: type | None = None) -> Any:
    """Implement `owner.__getattr__`: raise the explained error for `name`, or else the default."""
    with use_locale(vars(owner).get("_lang") or get_locale()):  # Unpickling has not set it yet.
        message = explain_missing_attribute(owner, name, item_type)
    if message is None:
        return object.__getattribute__(owner, name)
    raise AttributeError(message, name=None)  # With a name, the traceback would add a guess.
