"""Comparison of a history recorded by any training loop with a fit's own descent."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from slopewise.descent.objective import Objective, build_objective
from slopewise.descent.run import Descent
from slopewise.errors import DataError, OptionError
from slopewise.grading.descent_variants import (
    DescentVariant,
    compute_mismatch_mask,
    find_matching_variant,
    find_worst_component,
    iter_known_error_variants,
    iter_sequential_update_variants,
)
from slopewise.grading.known_errors import (
    MATCH_TOLERANCE,
    build_loss_conventions,
    is_relatively_close,
    match_known_error,
)
from slopewise.grading.variables import extract_flat_arrays, to_float64_array
from slopewise.i18n import _, pgettext
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.options import CHOICES
from slopewise.pipeline.result import FitResult
from slopewise.text import format_count, join_sentences

_LEARNING_RATE_TOLERANCE = 1e-3


class AlignedHistory(NamedTuple):
    """A learner's θ or losses, aligned with the steps that the fit recorded."""

    steps: IndexArray
    values: FloatArray
    """The learner's values at `steps`, divided by `loss_factor`."""
    expected: FloatArray
    """The fit's values at `steps`."""
    mismatch_mask: Any
    """Whether `values` differs from `expected` at each step."""
    raw_values: FloatArray
    """The learner's whole history, unaligned and unscaled."""
    loss_factor: float = 1.0
    """The conventional ratio of the learner's loss to the fit's, such as 2 without the ½."""

    @property
    def first_mismatch_index(self) -> int:
        """The index of the first mismatch, or a value beyond the last index if there is none."""
        if self.mismatch_mask.any():
            return int(self.mismatch_mask.argmax())
        return len(self.mismatch_mask) + 1


class HistoryComparison(NamedTuple):
    """The outcome of `compare_history`."""

    first_step: int | None
    """The first step at which the histories differ, or None if they agree."""
    message: str
    theta: AlignedHistory | None
    loss: AlignedHistory | None


def compare_history(result: FitResult, theta: Any, loss: Any) -> HistoryComparison:
    """Compare the histories `theta` and `loss`, one of which may be None, with the descent."""
    if (descent := result.descent) is None:
        raise OptionError(
            "No descent ran. Fit with your own learning_rate and iterations.", code="no_descent"
        )
    if theta is None and loss is None:
        raise OptionError(
            "Give theta, loss or both: a list with an entry for each step.", code="no_history"
        )
    history, row_count = descent.history, result.row_totals.used
    thetas = losses = None
    if theta is not None:
        raw_thetas = _parse_history("theta", theta, history.theta.shape[1])
        thetas = _align_history(raw_thetas, history.step, history.theta, [1.0])
    if loss is not None:
        raw_losses = _parse_history("loss", loss, 1)[:, 0]
        loss_factors = [factor * row_count for factor in build_loss_conventions(row_count)]
        losses = _align_history(raw_losses, history.step, history.loss, loss_factors)

    histories = [aligned for aligned in (thetas, losses) if aligned is not None]
    mismatched = [aligned for aligned in histories if aligned.mismatch_mask.any()]
    if not mismatched:
        message = join_sentences(_describe_agreement(histories, descent))
        return HistoryComparison(None, message, thetas, losses)
    if mismatched[0] is losses and thetas is not None:
        cause = _diagnose_loss_mismatch(result, descent, losses)
    else:
        cause = _diagnose_mismatch(result, descent, mismatched[0])
    earliest = min(mismatched, key=lambda aligned: aligned.steps[aligned.first_mismatch_index])
    first_step = int(earliest.steps[earliest.first_mismatch_index])
    message = join_sentences([_describe_first_mismatch(earliest), cause])
    return HistoryComparison(first_step, message, thetas, losses)


def _parse_history(name: str, history: Any, entry_size: int) -> FloatArray:
    """Return `history` as an array with a row of `entry_size` numbers for each step.

    An entry may be nested, such as (bias, weights). Raise `DataError` for any other shape.
    """
    try:
        entries = history if isinstance(history, list | tuple) else to_float64_array(history)
        values = np.array([np.concatenate(extract_flat_arrays(entry)) for entry in entries])
    except TypeError, ValueError:
        values = np.zeros(0)
    if values.ndim != 2 or values.shape[1] != entry_size:
        raise DataError(
            "{name} must have an entry for each step, and each entry must hold {entry_size}.",
            code="invalid_history",
            name=name,
            entry_size=format_count(entry_size, "number"),
        )
    return values


def _choose_tolerance(values: FloatArray) -> float:
    """Return the match tolerance, widened if `values` are single precision, PyTorch's default."""
    with np.errstate(over="ignore"):
        is_single_precision = (values.astype(np.float32) == values).all()
    return 20 * MATCH_TOLERANCE if is_single_precision else MATCH_TOLERANCE


def _align_history(
    raw_values: FloatArray, steps: IndexArray, expected: FloatArray, loss_factors: list[float]
) -> AlignedHistory:
    """Return the alignment of `raw_values` with `expected` that agrees for the most steps.

    The history may begin at step 0 or step 1, and may be scaled by any of `loss_factors`.
    """
    tolerance = _choose_tolerance(raw_values)
    alignments = []
    for loss_factor, first_step in product(loss_factors, (0, 1)):
        # A history as long as the fit's has an entry per recorded point, which may be an epoch.
        # Any other has an entry per step.
        is_same_length = len(raw_values) + first_step == len(steps)
        indices = (np.arange(len(steps)) if is_same_length else steps) - first_step
        overlap = (indices >= 0) & (indices < len(raw_values))
        if overlap.any():
            values = raw_values[indices[overlap]] / loss_factor
            mismatch_mask = compute_mismatch_mask(values, expected[overlap], tolerance)
            alignments.append(
                AlignedHistory(
                    steps[overlap],
                    values,
                    expected[overlap],
                    mismatch_mask,
                    raw_values,
                    loss_factor,
                )
            )
    best = max(
        alignments,
        key=lambda aligned: (not aligned.mismatch_mask.any(), aligned.first_mismatch_index),
    )
    # A θ history that differs immediately and has one entry per step is assumed to omit step 0.
    omits_initial_theta = (
        best.first_mismatch_index == 0 and len(raw_values) == steps[-1] and raw_values.ndim == 2
    )
    return alignments[1] if omits_initial_theta else best


def _describe_agreement(histories: list[AlignedHistory], descent: Descent) -> Iterator[str]:
    """Yield sentences that say up to which step `histories` agree with `descent`."""
    last_step = max(int(aligned.steps[-1]) for aligned in histories)
    is_longer = max(len(aligned.raw_values) for aligned in histories) > descent.iterations + 1
    yield _(
        "Your history agrees with this fit's at every step up to {step:,}.",
        code="later_steps_unchecked" if is_longer else "correct",
        step=last_step,
    )
    if (factor := histories[-1].loss_factor) != 1:
        yield _("Your loss is {factor:g} times ours, which is only a convention.", factor=factor)
    if is_longer:
        yield _("The fit stops there, so your later steps were not checked.")
    elif last_step < descent.iterations - 1:
        yield _("The fit goes on to step {step:,}.", step=descent.iterations)


def _describe_first_mismatch(aligned: AlignedHistory) -> str:
    """Return a sentence with the step and both values of the first mismatch in `aligned`."""
    step_index = aligned.first_mismatch_index
    actual = aligned.values[step_index] * aligned.loss_factor
    expected = aligned.expected[step_index] * aligned.loss_factor
    name = pgettext("a value", "loss")
    if aligned.values.ndim == 2:
        index = find_worst_component(actual, expected)
        actual, expected = actual[index], expected[index]
        name = f"θ[{index}]"
    return _(
        "The runs first differ at step {step:,}: your {name} is {actual:.7g}, and the fit's is "
        "{expected:.7g}.",
        step=aligned.steps[step_index],
        name=name,
        actual=actual,
        expected=expected,
    )


def _diagnose_mismatch(result: FitResult, descent: Descent, aligned: AlignedHistory) -> str:
    """Return the cause of the mismatch in `aligned`, by finding a variant that reproduces it."""
    if descent.batch_size:
        return _(
            "This fit uses shuffled batches, which another loop would not reproduce.",
            code="shuffled_batches",
        )
    values = aligned.raw_values / aligned.loss_factor
    repeated_last_entry = np.broadcast_to(values[-1], values.shape)
    if len(values) > 2 and not compute_mismatch_mask(values, repeated_last_entry).any():
        return _(
            "Every entry is the same. If θ is changed in place, record a copy at each step.",
            code="constant_history",
        )

    is_theta = values.ndim == 2
    initial_theta = descent.history.theta[0]
    includes_step_zero = aligned.first_mismatch_index > 0 and aligned.steps[0] == 0
    step_values = values[1:] if includes_step_zero else values
    # Each interpretation is (the cause that it implies, the initial θ, the values from step 1).
    interpretations = [("", initial_theta, step_values)]
    if is_theta:
        cause = _(
            "It starts from a different θ; pass that θ to the fit as init.",
            code="initial_theta_mismatch",
        )
        interpretations.append((cause, values[0], values[1:]))
    else:  # the loss may lack the ½, as PyTorch's does, or be that of a scaled target
        for losses in values[1:], values / 2, values[1:] / 2:
            interpretations.append(("", initial_theta, losses))

    variants = list(_iter_descent_variants(result, descent))
    hyperparameters, tolerance = descent.hyperparameters, _choose_tolerance(aligned.raw_values)
    for start_cause, start, observed in interpretations:
        if not len(observed):
            continue
        if match := find_matching_variant(variants, start, hyperparameters, observed, tolerance):
            rate_cause = _describe_learning_rate_mismatch(
                match.learning_rate, descent.learning_rate, result.row_totals.used
            )
            if cause := join_sentences([start_cause, match.variant.cause, rate_cause]):
                return cause
    if is_theta and find_matching_variant(
        variants[:1], initial_theta, hyperparameters, np.roll(step_values, 1, axis=1), tolerance
    ):
        return _("Your θ has the intercept last. Put it first.", code="intercept_last")
    return _(
        "No other learning rate, scaling or known error reproduces your values.",
        code="unexplained_mismatch",
    )


def _describe_learning_rate_mismatch(actual: float, expected: float, row_count: int) -> str:
    """Return how the `actual` learning rate differs from the `expected`, or "" if it does not."""
    if is_relatively_close(actual, expected, _LEARNING_RATE_TOLERANCE):
        return ""
    if actual < 0:
        return _("The sign is flipped: your steps go uphill.", code="sign_flipped")
    description = _(
        "Your steps are those of learning rate {actual_rate:.4g}, where the fit's is "
        "{expected_rate:.4g}.",
        actual_rate=actual,
        expected_rate=expected,
    )
    hint_by_ratio = {
        2: _(
            "A loss without the ½, such as PyTorch's MSELoss, doubles the gradient.",
            code="gradient_doubled",
        ),
        0.5: _("A gradient that is half the true one does the same.", code="gradient_halved"),
        row_count: _("A gradient that lacks its 1/n does the same.", code="gradient_not_averaged"),
    }
    for ratio, hint in hint_by_ratio.items():
        if is_relatively_close(actual, ratio * expected, _LEARNING_RATE_TOLERANCE):
            return join_sentences([description, hint])
    return _(description, code="learning_rate_mismatch")


def _iter_descent_variants(result: FitResult, descent: Descent) -> Iterator[DescentVariant]:
    """Yield the fit's own descent, then variants with another rule, scaling or known error."""
    solution, scaling, row_count = result.solution, descent.scaling, result.row_totals.used

    def build_variant(cause: str, objective: Objective) -> DescentVariant:
        def compute_loss(theta: FloatArray) -> float:
            return float(objective.compute_excess_loss(theta[None])[0] + objective.min_loss)

        return DescentVariant(
            cause,
            objective.compute_gradient,
            compute_loss,
            rule=descent.rule,
            penalty=objective.penalty,
            has_intercept=objective.has_intercept,
        )

    correct_variant = build_variant("", descent.objective)
    yield correct_variant
    if descent.rule != "gd":
        cause = _("Yours is plain gradient descent.", code="update_rule_mismatch")
        yield correct_variant._replace(cause=cause, rule="gd")
    if descent.objective.requires_data_pass:
        return
    yield from iter_sequential_update_variants(correct_variant, len(descent.theta))
    for method, scale_target in product(CHOICES["scale"], (False, True)):
        other_scaling = scaling.from_statistics(
            solution.stats, method, scale_target, scaling.intercept
        )
        cause = _(
            "Your columns have other scaling: fit with scale={method!r} and "
            "scale_target={scale_target} to compare.",
            code="scaling_mismatch",
            method=method,
            scale_target=scale_target,
        )
        yield build_variant(cause, build_objective(solution, other_scaling, result.dataset))
    if row_count > 1:
        standard = solution.build_scaling("standard")
        correction = np.where(standard.divisor == 1, 1, (row_count / (row_count - 1)) ** 0.5)
        sample_scaling = standard._replace(divisor=correction * standard.divisor)
        cause = _(
            "Your scaling computes the standard deviation with n − 1, as pandas does; ours with n.",
            code="sample_standard_deviation",
        )
        yield build_variant(cause, build_objective(solution, sample_scaling, result.dataset))
    if scaled_rows := _compute_scaled_rows(result, descent):
        x, y = scaled_rows
        ridge = solution.penalty.ridge
        yield from iter_known_error_variants(correct_variant, x, y, 1 / row_count, ridge)


def _compute_scaled_rows(
    result: FitResult, descent: Descent
) -> tuple[FloatArray, FloatArray] | None:
    """Return the scaled X and y, or None unless they are in memory, unweighted, with intercept."""
    sample = result.sample
    if not (result.is_sample_complete and sample.weights is None and descent.scaling.intercept):
        return None
    return descent.scaling.transform_rows(sample.x.to_dense(), as_dense(sample.y))


def _diagnose_loss_mismatch(result: FitResult, descent: Descent, losses: AlignedHistory) -> str:
    """Return the cause of a mismatch in `losses`, given that the θ history agrees."""
    description = _("Your θ agree, so only the loss is wrong.")
    if scaled_rows := _compute_scaled_rows(result, descent):
        x, y = scaled_rows
        for first_step in (0, 1):
            points = descent.history.theta[first_step:][: min(len(losses.raw_values), 8)]
            values = list(losses.raw_values[: len(points), None])
            match = match_known_error(values, list(points), x, y, is_loss=True)
            if len(points) > 3 and match and match.cause:
                return join_sentences([description, match.cause])
    return _(description, code="loss_mismatch")
