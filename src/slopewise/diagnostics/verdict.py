"""The verdict on convergence: how the coefficients were computed, and whether they are optimal."""

from collections.abc import Iterator
from math import floor, log10
from typing import cast

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.diagnostics.finding import Remedy
from slopewise.i18n import N_, FormattedValue, Message, _
from slopewise.options import FitOptions
from slopewise.pipeline.result import FitResult
from slopewise.text import format_count, format_list, join_sentences
lazy from slopewise.descent.convergence import MAX_ESTIMATED_ITERATIONS
lazy from slopewise.descent.optimum_distance import (
    STANDARD_ERROR_TOLERANCE,
    compute_standard_error_distance,
)
lazy from slopewise.descent.rate_suggestion import is_learning_rate_too_high, is_scaling_required
lazy from slopewise.descent.run import Descent

_SOLVER_DESCRIPTIONS = {
    "direct": N_("Solved exactly, with no descent."),
    "matrix_free": N_(
        "Solved by matrix-vector products, since the table is too wide for a Gram matrix."
    ),
    "simplex": N_("Solved exactly, as a linear program."),
    "reweighted": N_("Solved by reweighted least squares, until the coefficients converged."),
}


def collect_convergence_warnings(result: FitResult) -> list[str]:
    """Return a warning if the requested descent missed the optimum, and one if the solver did."""
    solution, descent = result.solution, result.requested_descent
    warnings = []
    if (
        descent
        and not descent.converged
        and compute_standard_error_distance(descent, solution) > STANDARD_ERROR_TOLERANCE
    ):
        warnings.append(format_verdict(descent, solution, result.options))
    if not solution.is_optimal:
        warnings.append(format_optimality_warning(solution))
    return warnings


def format_verdict(descent: Descent | None, solution: TableSolution, options: FitOptions) -> str:
    """Return a few sentences on the outcome of `descent`, or of the solver if it is None."""
    if not solution.is_optimal and not (descent and options.requests_descent):
        return format_optimality_warning(solution)
    if descent is None:
        verdict = _(_SOLVER_DESCRIPTIONS[solution.method], code="solved_without_descent")
        return _(verdict, method=solution.method)
    if descent.has_diverged:
        verdict = _describe_divergence(descent, options)
    else:
        verdict = _describe_convergence(descent, solution, options)
    return _(verdict, iterations=descent.iterations, epochs=descent.epochs)


def suggest_learning_rate_remedy(descent: Descent, options: FitOptions) -> Remedy | None:
    """Return advice to scale the features or change the rate, if further steps help less."""
    if options.scale != "standard" and is_scaling_required(descent):
        advice = _(
            "With features on such different scales, no learning rate converges in a usable "
            "number of steps. Give --scale standard, and leave out --learning-rate.",
            code="scale_features",
        )
        return Remedy(advice, {"scale": "standard", "learning_rate": None})
    if options.learning_rate is None:
        return None
    learning_rate, suggested_rate = descent.learning_rate, descent.suggested_rate
    if descent.has_diverged:
        advice = _(
            "Try --learning-rate {suggested_rate:g}.",
            code="lower_learning_rate",
            suggested_rate=suggested_rate,
        )
    elif learning_rate < suggested_rate / 1.5:
        advice = _(
            "Raise --learning-rate to {suggested_rate:g}, or run longer.",
            code="raise_learning_rate",
            suggested_rate=suggested_rate,
        )
    elif learning_rate > 1.5 * suggested_rate and is_learning_rate_too_high(descent):
        advice = _(
            "Lower --learning-rate to {suggested_rate:g}.",
            code="lower_learning_rate",
            suggested_rate=suggested_rate,
        )
    else:
        return None
    return Remedy(advice, {"learning_rate": suggested_rate})


def format_optimality_warning(solution: TableSolution) -> str:
    """Return the warning for a `solution` that does not satisfy the optimality conditions."""
    warning = _(
        "Short of the optimum: the optimality conditions hold only to {optimality:.0e}.",
        code="solver_not_converged",
        optimality=solution.optimality,
    )
    if solution.loss.is_quadratic:
        remedy = Remedy(_("Use a stronger --ridge, or fewer features.", code="increase_ridge"))
    else:
        advice = _("Check for a term that only a few rows determine.", code="check_sparse_terms")
        remedy = Remedy(advice)
    return _(join_sentences([warning, remedy.text]), remedy_code=remedy.code)


def format_stable_rate(rate: float) -> str:
    """Format `rate` to four significant digits, rounded down so that it remains stable."""
    unit = 10.0 ** (floor(log10(rate)) - 3)
    return f"{floor(rate / unit * (1 + 1e-12)) * unit:.4g}"


def _format_run_length(descent: Descent) -> str:
    """Format the length of `descent`, as in "40 steps" or "5 epochs (40 steps)"."""
    steps = format_count(descent.iterations, "step")
    if descent.epochs is None:
        return steps
    return _("{epochs} ({steps})", epochs=format_count(descent.epochs, "epoch"), steps=steps)


def _describe_convergence(descent: Descent, solution: TableSolution, options: FitOptions) -> str:
    """Return the verdict on a `descent` that did not diverge."""
    closeness = cast(Message, _describe_distance_to_optimum(descent))
    values = {"length": _format_run_length(descent), "closeness": closeness, **closeness.details}
    if not options.requests_descent:  # the model is the exact optimum, and descent illustrates it
        if not descent.converged:
            return _(
                "The answer is the exact optimum. Descent is shown for its first {length}.",
                code="optimum_with_partial_descent",
                **values,
            )
        if descent.loss_tolerance is not None:
            return _(
                "The answer is the exact optimum. After {length} of descent alone, {closeness}.",
                code="optimum_with_approximate_descent",
                **values,
            )
        return _(
            "Converged: descent reached the exact optimum by itself in {length}.",
            code="optimum_with_converged_descent",
            **values,
        )
    if descent.converged:
        return _("Converged after {length}: {closeness}.", code="descent_converged", **values)
    if compute_standard_error_distance(descent, solution) <= STANDARD_ERROR_TOLERANCE:
        return _(
            "Close enough after {length}: {closeness}, which is too near to matter.",
            code="descent_within_tolerance",
            **values,
        )
    remedy = suggest_learning_rate_remedy(descent, options)
    sentences = [
        _("Not converged after {length}: {closeness}.", code="descent_not_converged", **values),
        _describe_wrong_signs(descent, solution),
        *_iter_remaining_step_sentences(descent, options, has_remedy=remedy is not None),
        remedy.text if remedy else "",
    ]
    return _(join_sentences(sentences), remedy_code=remedy and remedy.code)


def _describe_divergence(descent: Descent, options: FitOptions) -> str:
    """Return the verdict on a `descent` that diverged, with the learning rates that would not."""
    if descent.iterations:
        cause = _(
            "Descent diverged at learning rate {learning_rate:g}: the loss went from "
            "{initial_loss:.3g} to {final_loss:.3g} in {length}.",
            code="descent_diverged",
            learning_rate=descent.learning_rate,
            initial_loss=descent.initial_loss,
            final_loss=descent.loss,
            length=_format_run_length(descent),
        )
    else:
        cause = _(
            "Descent diverged at learning rate {learning_rate:g}: the loss overflowed at once.",
            code="loss_overflowed",
            learning_rate=descent.learning_rate,
        )
    sentences, remedy = [cause], suggest_learning_rate_remedy(descent, options)
    advises_rate = not remedy or remedy.code != "scale_features"
    if stable_rate := descent.stable_rate:
        if descent.batch_size:
            template = N_("The largest rate that is safe for these batches is {stable_rate}.")
        elif advises_rate:
            template = N_("The largest stable rate is {stable_rate}. Stay below {stable_rate}.")
        else:
            template = N_("The largest stable rate is {stable_rate}.")
        formatted_rate = FormattedValue.from_value(stable_rate, format_stable_rate(stable_rate))
        sentences.append(_(template, stable_rate=formatted_rate))
    if remedy:
        sentences.append(remedy.text)
    if advises_rate and options.scale == "none" and descent.suggested_rate < 0.01:
        sentences.append(_("Or give --scale standard, and leave the rate out."))
    return _(join_sentences(sentences), remedy_code=remedy and remedy.code)


def _describe_distance_to_optimum(descent: Descent) -> str:
    """Return a clause on the excess loss if `descent` stops by it, or else on the coefficients."""
    if descent.loss_tolerance is not None:
        return _(
            "the loss is {excess:.1e} above the optimum's, relatively (tolerance {tolerance:g})",
            excess=descent.excess,
            tolerance=descent.loss_tolerance,
        )
    distance = descent.distance
    if not distance < 10:  # also true for NaN
        return _(
            "the coefficients are off the optimum by {distance:.3g} times their size",
            distance=distance,
        )
    digits = floor(-log10(max(distance, 1e-15)))
    if digits < 2:
        return _("the coefficients are off the optimum by {distance:.1%}", distance=distance)
    return _(
        "the coefficients agree with the optimum to {digits} digits (distance {distance:.0e})",
        digits=digits,
        distance=distance,
    )


def _describe_wrong_signs(descent: Descent, solution: TableSolution) -> str:
    """Return a sentence that names the slopes whose sign differs from the optimum's, or ""."""
    optimal_slopes, stats = solution.optimum.slopes, solution.stats
    has_wrong_sign = descent.predictor.slopes * optimal_slopes < 0
    is_nonzero = abs(optimal_slopes) * stats.features.sd > 1e-6 * stats.target.sd
    names = [solution.design.names[index] for index in np.flatnonzero(has_wrong_sign & is_nonzero)]
    if not names or solution.is_minimum_norm:
        return ""
    if len(names) == 1:
        return _("{wrong_sign_terms} has the wrong sign.", wrong_sign_terms=format_list(names))
    return _("{wrong_sign_terms} have the wrong sign.", wrong_sign_terms=format_list(names))


def _iter_remaining_step_sentences(
    descent: Descent, options: FitOptions, *, has_remedy: bool
) -> Iterator[str]:
    """Yield sentences on how many more steps `descent` needs, and on how to need fewer.

    `has_remedy` says that advice on the learning rate follows, which replaces general advice.
    """
    steps_left = descent.steps_left
    if not steps_left:
        if has_remedy:
            return
        if options.iterations is None and options.epochs is None:
            yield _("Leave out the training options to get the exact optimum.")
        else:
            yield _("It needs more steps.")
        return
    if steps_left == 1:
        yield _("It needs about {steps_left} more step.", steps_left=steps_left)
        return

    rounded = f"{float(f'{steps_left:.2g}'):,.0f}" if steps_left < 1e9 else f"{steps_left:.0e}"
    formatted_steps = FormattedValue.from_value(steps_left, rounded)
    if steps_left >= MAX_ESTIMATED_ITERATIONS:
        yield _("It needs over {steps_left} more steps.", steps_left=formatted_steps)
    else:
        yield _("It needs about {steps_left} more steps.", steps_left=formatted_steps)
    min_eigenvalue, max_eigenvalue = descent.objective.curvature
    if has_remedy and is_scaling_required(descent):
        return
    if steps_left > 10_000 and max_eigenvalue > 100 * min_eigenvalue:
        if options.scale != "standard":
            yield _("{option} would shorten that.", option="--scale standard")
        elif descent.rule == "gd" and not (options.lasso or options.positive or descent.batch_size):
            yield _("{option} would shorten that.", option="--solver momentum")
