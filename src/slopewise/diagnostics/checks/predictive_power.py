"""A check of whether the model predicts better than a constant, or than its absorbed effects."""

from collections.abc import Iterator
from dataclasses import replace

from slopewise.dataset.problem import solve_scan
from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import (
    Finding,
    Outcome,
    Remedy,
    Severity,
    Unchecked,
    build_finding,
)
from slopewise.diagnostics.overall_test import OverallTest, compute_overall_test
from slopewise.i18n import N_, _
lazy from slopewise.diagnostics.formula_advice import suggest_intercept
lazy from slopewise.diagnostics.refitting import refit_sample

_NO_IMPROVEMENT_KIND = "no_better_than_mean"
_SIGNIFICANCE_LEVEL = 0.05
_TEMPLATE = N_("The model is not shown to be better than the mean of {target}.")
_PRINTED_TEMPLATE = N_(
    "The model is not shown to be better than the mean of {target}: unrelated features would fit "
    "as well {p_value:.0%} of the time."
)
_CONSTANT_TEMPLATE = N_("The model is not shown to predict {target} better than a constant.")
_WITHIN_TEMPLATE = N_("The features are not shown to add to the absorbed effects.")
_PRINTED_WITHIN_TEMPLATE = N_(
    "The features are not shown to add to the absorbed effects: unrelated ones would fit as well "
    "{p_value:.0%} of the time."
)


def check_predictive_power(context: AssessmentContext) -> Iterator[Outcome]:
    """Yield a `no_better_than_mean` finding if the terms explain too little."""
    design, result = context.design, context.result
    variation = result.model.statistics.tss if design.absorbed else result.solution.stats.target.sd
    if not variation:
        text = _(
            "{target} is the same in every row, so there is nothing to explain.",
            code="constant_target",
            target=design.response_name,
        )
        yield build_finding(_NO_IMPROVEMENT_KIND, "bad", text)
        return
    if not design.terms and (design.absorbed or context.options.formula):
        return  # a model without terms was requested
    test = compute_overall_test(context)
    is_significant = test is None or test.p_value < _SIGNIFICANCE_LEVEL
    finding = None
    if not design.absorbed:
        finding = _check_restrictive_options(context) if is_significant else None
        finding = finding or _check_held_out_score(context, test)
    if finding:
        yield finding
    elif test and not is_significant:
        yield _build_insignificance_finding(context, test)
    elif test is None and not (result.cv or result.test or result.model.statistics.is_exact):
        yield Unchecked(_NO_IMPROVEMENT_KIND)


def _check_held_out_score(context: AssessmentContext, test: OverallTest | None) -> Finding | None:
    """Return a finding if the R² on unseen rows is not positive."""
    result, loss = context.result, context.result.model.loss
    scores = result.cv or result.test
    if not (scores and loss.estimates_mean and scores.r2 <= 0):
        return None
    is_highly_significant = test is not None and test.p_value < 1e-3
    # Outliers decide the R² of a robust fit, and a test set scores an unconverged model.
    if (is_highly_significant and not loss.is_quadratic) or (
        context.convergence_warnings and not result.cv
    ):
        return None
    text = _(
        "On unseen rows the model is no better than the mean of {target} (R² {r2:.2g}).",
        code="held_out_r2_not_positive",
        target=context.design.target,
        r2=scores.r2,
    )
    # A small test set can contradict a highly significant fit by chance.
    severity: Severity = "caution" if is_highly_significant and not result.cv else "bad"
    remedy = _suggest_features() if test and test.p_value >= _SIGNIFICANCE_LEVEL else None
    return build_finding(_NO_IMPROVEMENT_KIND, severity, text, remedy)


def _build_insignificance_finding(context: AssessmentContext, test: OverallTest) -> Finding:
    """Return the finding for an insignificant `test`. It quotes only a p-value that is printed."""
    target, p_value = context.design.response_name, test.p_value
    if context.design.absorbed:
        template = _PRINTED_WITHIN_TEMPLATE if test.is_printed else _WITHIN_TEMPLATE
        text = _(template, code="within_f_test_not_significant", p_value=p_value)
        return build_finding(_NO_IMPROVEMENT_KIND, "caution", text)
    template = _PRINTED_TEMPLATE if test.is_printed else _TEMPLATE
    if not context.result.model.loss.estimates_mean:
        template = _CONSTANT_TEMPLATE
    text = _(template, code="f_test_not_significant", target=target, p_value=p_value)
    severity: Severity = "bad" if p_value > 0.2 else "caution"
    return build_finding(_NO_IMPROVEMENT_KIND, severity, text, _suggest_features())


def _suggest_features() -> Remedy:
    return Remedy(_("Other features or terms are needed, or more rows.", code="add_features"))


def _check_restrictive_options(context: AssessmentContext) -> Finding | None:
    """Return a finding if a penalty, a constraint or a missing intercept leaves R² near zero."""
    solution, options = context.result.solution, context.options
    stats, target = solution.stats, context.design.response_name
    # The optimum's R², which does not depend on where descent stopped.
    optimal_r2 = 1 - solution.rss / (stats.weight * stats.target.sd**2)
    if not (solution.loss.is_quadratic and optimal_r2 < 0.01):
        return None

    if not context.design.intercept and optimal_r2 <= 0:
        text = _(
            "Through the origin, the model is no better than the mean of {target}.",
            code="intercept_needed",
            target=target,
        )
        return _build_tested_finding(context, text, suggest_intercept(context))
    unpenalized_r2 = context.reference.statistics.adjusted_r2 if context.reference else 1
    is_restricted = unpenalized_r2 > 5 * optimal_r2
    if options.positive and is_restricted and _compute_constrained_r2(context) < 0.01:
        text = _(
            "With non-negative coefficients, the model is no better than the mean of {target}.",
            code="constraint_too_strong",
            target=target,
        )
        advice = _("Leave out --positive.", code="drop_positive")
        return _build_tested_finding(context, text, Remedy(advice, {"positive": False}))
    if not (options.is_penalized and is_restricted):
        return None
    text = _(
        "The penalty is so strong that the model is no better than the mean of {target}.",
        code="penalty_too_strong",
        target=target,
    )
    if options.selects_strength:  # a weaker penalty predicted unseen rows no better
        return build_finding(_NO_IMPROVEMENT_KIND, "bad", text, _suggest_features())
    penalty = "lasso" if options.lasso else "ridge"
    selection_advice = _("Give --{penalty} cv.", code="cross_validate_penalty", penalty=penalty)
    advice = _("Give a far weaker --{penalty}.", code="weaken_penalty", penalty=penalty)
    remedy = context.find_compatible_remedy(
        Remedy(selection_advice, {penalty: "cv"}),
        Remedy(advice, {penalty: getattr(solution.penalty, penalty) / 1e6}),
    )
    return _build_tested_finding(context, text, remedy)


def _build_tested_finding(context: AssessmentContext, text: str, remedy: Remedy | None) -> Finding:
    """Return the finding with `remedy`, or with other advice if the features explain nothing."""
    refit = remedy and remedy.options and refit_sample(context, remedy.options)
    if refit and _explains_nothing(refit):
        advice = _(
            "It is hardly better without that restriction. Other features or terms are needed, "
            "or more rows.",
            code="add_features",
        )
        remedy = Remedy(advice)
    return build_finding(_NO_IMPROVEMENT_KIND, "bad", text, remedy)


def _explains_nothing(context: AssessmentContext) -> bool:
    """Return whether the terms are insignificant, or cross-validation shrinks them to nothing."""
    test = compute_overall_test(context)
    is_shrunk = context.options.selects_strength and context.centered_r2 < 0.01
    return is_shrunk or (test is not None and test.p_value >= _SIGNIFICANCE_LEVEL)


def _compute_constrained_r2(context: AssessmentContext) -> float:
    """Return the R² of the optimum under the `positive` constraint alone, without any penalty."""
    solution, options = context.result.solution, context.options
    if options.is_penalized:
        solution = solve_scan(context.result.scan, replace(options, ridge=0.0, lasso=0.0))
    return float(1 - solution.rss / (solution.stats.weight * solution.stats.target.sd**2))
