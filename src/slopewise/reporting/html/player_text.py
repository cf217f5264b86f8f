"""The player's translated text: templates that its script fills, and notes on what it computes."""

from collections.abc import Iterator
from typing import Any

from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.values import SCALING_NAMES
from slopewise.i18n import N_, _
from slopewise.plotting.charts.comparisons import BATCH_LABELS, UPDATE_RULE_LABELS
from slopewise.reporting.html.player_problem import SampleData
from slopewise.text import format_count

LESSON_LABELS = {
    "rate": N_("Learning rate"),
    "scaling": N_("Why scale"),
    "momentum": N_("Momentum"),
    "noise": N_("Noise"),
}

_LESSON_TEMPLATES = {
    "rate": N_(
        "Only the learning rate differs: 5% of the stable limit in the pinned run, and 90% in the "
        "current one. Watch which path overshoots, and which loss falls sooner. "
        "Then set a rate above {limit}."
    ),
    "scaling": N_(
        "Both runs start from the same predictions, each at its tuned rate. The steepest direction "
        "limits the rate, and the flattest sets the pace: their curvature ratio is {pinned_ratio} "
        "unscaled (pinned), and {ratio} standardised. Watch how far each loss falls, then press "
        "Swap to see the unscaled surface."
    ),
    "momentum": N_(
        "Both runs have the same learning rate, but the current one keeps part of its last step. "
        "Watch which path advances faster along the flat direction. Then raise the momentum until "
        "it overshoots along that direction too."
    ),
    "noise": N_(
        "Both runs have the same learning rate. A step of the pinned run uses all {row_count} "
        "rows, and a step of the current one uses a single row. Watch which loss keeps falling, "
        "and which path jitters. Then raise the batch size or lower the rate."
    ),
}
_SCALING_EXPLANATIONS = {
    "none": N_("Unscaled columns keep their own sizes and offsets."),
    "minmax": N_("Min-max scaling evens out the columns' sizes but does not centre them."),
    "standard": N_("Standard scaling centres the columns and gives them one size."),
}
_UPDATE_RULE_EXPLANATIONS = {
    "gd": N_("Plain descent steps along the negative gradient, and ignores earlier steps."),
    "momentum": N_("Momentum keeps {momentum} of its last step."),
    "nesterov": N_(
        "Nesterov's rule keeps {momentum} of its last step, and takes the gradient where that "
        "would carry it."
    ),
    "adam": N_(
        "Adam divides each θ's step by the size of its recent gradients, plus ε = {epsilon}."
    ),
}
_SCRIPT_TEMPLATES = {
    "rate": N_("rate {rate}"),
    "stableLimit": N_("stable limit {limit}"),
    "stepAxis": N_("step"),
    "logStepAxis": N_("step (log scale)"),
    "readout": N_("step {step}, loss {loss} (best {min_loss})"),
    "distance": N_("distance in the chart: {percentage} of the start's"),
    "converged": N_("Converged at step {step}."),
    "diverged": N_("Diverged: the loss is {loss} at step {step}."),
    "notConverged": N_("Not converged at step {step}: the loss is {excess} above its minimum."),
    "estimatedStep": N_("It would converge at about step {step}."),
    "noiseLimited": N_("The full batch has converged by then, so what remains is noise."),
    "fullBatchRate": N_("The learning rate is {percentage} of the stable limit, {limit}."),
    "minibatchRate": N_(
        "The learning rate is {percentage} of the stable limit for this batch size, {limit}. That "
        "limit allows for the most extreme row, so a higher rate may still be stable."
    ),
    "adamRate": N_("Adam's steps are bounded, so it has no stable limit."),
    "overshoots": N_(
        "Along the direction of highest curvature, it overshoots in {count} of the first "
        "{step_count} steps."
    ),
    "curvatureRatio": N_(
        "Here the steepest direction curves {ratio} times as much as the flattest."
    ),
    "equalCurvature": N_("Here the curvature is about the same in every direction."),
}


def translate_script_messages() -> dict[str, Any]:
    """Return the translated templates of captions.js, with their placeholders unfilled."""

    def translate_values(templates: dict[str, str]) -> dict[str, str]:
        return {key: _(template) for key, template in templates.items()}

    return {
        **translate_values(_SCRIPT_TEMPLATES | BATCH_LABELS),
        "rules": translate_values(UPDATE_RULE_LABELS),
        "scalings": translate_values(SCALING_NAMES),
        "lessons": translate_values(_LESSON_TEMPLATES),
        "ruleExplanations": translate_values(_UPDATE_RULE_EXPLANATIONS),
        "scalingExplanations": translate_values(_SCALING_EXPLANATIONS),
    }


def iter_player_notes(result: AssessedResult, sample: SampleData) -> Iterator[str]:
    """Yield the sentences that say how the player's descents relate to the fit in `result`."""
    solution = result.solution
    if solution.minimum:
        yield _(
            "This fit's loss is not quadratic. The player descends a squared loss with the same "
            "optimum, in full batches, so its paths and losses are not the fit's."
        )
    elif result.descent and result.descent.batch_size:
        yield _(
            "The fit drew its own minibatches. The player shuffles the rows that it holds and "
            "takes plain gradients, so its path is not the fit's."
        )
    else:
        yield _("The page computes each run, and opens with the fit's own settings.")
    if solution.penalty.lasso:
        yield _("With the lasso, each step is a plain full-batch step that then shrinks θ.")
    if solution.penalty.positive:
        yield _("After each full-batch step, a negative slope is set to zero.")
    if solution.penalty.has_strength:
        yield _("A penalty weighs the scaled θ, so each scaling has its own optimum.")
    if result.options.scale_target:
        yield _("Every loss is in the units of the fit's scaled target, so that runs compare.")

    rows = format_count(sample["rowCount"], "training row")
    if sample["isComplete"]:
        yield _("The player holds the values of all {rows}.", rows=rows)
    elif sample["rowCount"]:
        yield _(
            "The player holds the values of {rows}, drawn at random. The loss is that of all rows, "
            "and so is the mean gradient of any minibatches.",
            rows=rows,
        )
