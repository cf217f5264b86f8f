"""The comparison of the loss, the gradient and the loop with each other."""

from collections.abc import Iterator

from slopewise.diagnostics.gradient_check import explain_constant_factor
from slopewise.grading.evidence import Evidence
from slopewise.grading.functions import Evaluation
from slopewise.grading.known_errors import KnownError, is_relatively_close
from slopewise.grading.loops import GradedLoop
from slopewise.grading.source import Block
from slopewise.grading.verdicts import Verdict, get_message_code
from slopewise.i18n import _


def iter_consistent_verdicts(evidence: Evidence) -> Iterator[Verdict]:
    """Yield the verdict on each recognized function and loop, revised in view of the others."""
    losses = _select_objectives(evidence)
    yield from (item.verdict for _block, item in select_evaluations(evidence, "loss"))
    gradients = select_evaluations(evidence, "gradient")
    wrong_gradients = set()
    for block, gradient in gradients:
        callers = [loop for loop in evidence.loops if block in loop.match.recording.blocks_run]
        verdict = _revise_gradient(block, gradient, losses, callers)
        if verdict.status == "wrong":
            wrong_gradients.add(block)
        yield verdict
    loss_formulas = [formula for loss in losses for formula in loss.formulas]
    for _block, step in evidence.list_evaluations("loop"):
        yield _compare_formulas(step.verdict, step.formulas, loss_formulas)
    for loop in evidence.loops:
        if loop.loss_problem:
            yield loop.loss_problem
        elif loop.loss_formulas and not losses:
            message = _(
                "The loss is right: {formula}.", code="correct", formula=loop.loss_formulas[0]
            )
            yield Verdict("loss", "right", message)
        callees = [item for block, item in gradients if block in loop.match.recording.blocks_run]
        verdict = _revise_loop(loop, losses, callees)
        calls_wrong_gradient = not wrong_gradients.isdisjoint(loop.match.recording.blocks_run)
        if calls_wrong_gradient and get_message_code(verdict.message) == "correct":
            # The wrong gradient may cause any divergence, so omit the advice on the learning rate.
            verdict = verdict._replace(message=_("The loop takes the right steps.", code="correct"))
        yield verdict


def select_evaluations(evidence: Evidence, component: str) -> list[tuple[Block, Evaluation]]:
    """Return the evaluations as `component`, except those that other evidence explains away.

    An unexplained function beside a right one may have another purpose, and so may an incomplete
    gradient within a right loop.
    """
    pairs = evidence.list_evaluations(component)
    has_right = any(evaluation.verdict.status == "right" for _block, evaluation in pairs)
    right_loops = [loop for loop in evidence.loops if loop.verdict.status == "right"]
    tested = {block for loop in right_loops for block in loop.match.recording.blocks_run}

    def is_explained_away(block: Block, evaluation: Evaluation) -> bool:
        code = get_message_code(evaluation.verdict.message)
        if component == "gradient" and block in tested:
            return code in ("unexplained_mismatch", "no_intercept")
        return has_right and code == "unexplained_mismatch"

    return [pair for pair in pairs if not is_explained_away(*pair)]


def _select_objectives(evidence: Evidence) -> list[Evaluation]:
    """Return the correct losses, except any function of predictions that no loop calls."""
    called = {block for loop in evidence.loops for block in loop.match.recording.blocks_run}
    return [
        evaluation
        for block, evaluation in evidence.list_evaluations("loss")
        if evaluation.verdict.status == "right" and evaluation.match
        if evaluation.probe.layout or block in called or not evidence.loops
    ]


def _follows_factor(loop: GradedLoop, gradient: Evaluation) -> bool:
    """Return whether the steps of `loop` are its rate times `gradient`, with no other factor."""
    factor = gradient.match.factor * len(gradient.probe.y) if gradient.match else 0
    return is_relatively_close(loop.factor, factor, 1e-3)


def _revise_gradient(
    block: Block, gradient: Evaluation, losses: list[Evaluation], callers: list[GradedLoop]
) -> Verdict:
    """Compare a gradient of the right form with `losses`. A caller may apply its constant."""
    verdict = gradient.verdict
    if not gradient.match or gradient.match.cause or verdict.status == "partial":
        return verdict
    same_factor = [loss for loss in losses if set(loss.formulas) & set(gradient.formulas)]
    if same_factor:
        causes = [_compare_ridge_terms(gradient, loss) for loss in same_factor]
        return (
            Verdict.from_error("gradient", causes[0], verdict.understood)
            if all(causes)
            else verdict
        )
    if verdict.status == "right" and not (losses and block.component):
        return verdict
    formulas = {formula for loss in losses for formula in loss.formulas}
    for loop in callers:
        descends_loss = not losses or not formulas.isdisjoint(loop.formulas)
        if loop.verdict.status != "wrong" and descends_loss and not _follows_factor(loop, gradient):
            message = _(
                "The gradient is right, with the factor that the loop applies.", code="correct"
            )
            return Verdict("gradient", "right", message, verdict.understood)
    if not (losses and losses[0].match):
        return verdict
    row_count, factor = len(gradient.probe.y), losses[0].match.factor
    if losses[0].formulas[0].endswith("n"):  # a mean, which may be over another row count
        factor *= len(losses[0].probe.y) / row_count
    cause = explain_constant_factor(gradient.match.factor / factor, row_count)
    return Verdict.from_error("gradient", cause, verdict.understood)


def _compare_ridge_terms(gradient: Evaluation, loss: Evaluation) -> str:
    """Return how the ridge terms differ, if both functions received the same settings, or ""."""
    assert gradient.match and loss.match
    gradient_settings, loss_settings = (
        {len(probe.y), *(probe.snapshot[path].tobytes() for path in probe.spare_paths)}
        for probe in (gradient.probe, loss.probe)
    )
    if gradient_settings != loss_settings or not loss.match.ridge:
        return ""
    if not gradient.match.ridge:
        return KnownError.RIDGE_MISSING.message
    if is_relatively_close(gradient.match.ridge, loss.match.ridge, 1e-2):
        return ""
    return _(
        "Its ridge term is {factor:.3g} times the loss's.",
        code="ridge_factor",
        factor=gradient.match.ridge / loss.match.ridge,
    )


def _revise_loop(
    loop: GradedLoop, losses: list[Evaluation], gradients: list[Evaluation]
) -> Verdict:
    """Compare `loop` with `losses`, and attribute a mistake of its `gradients` to them alone."""
    verdict, code = loop.verdict, get_message_code(loop.verdict.message)
    followed = [gradient for gradient in gradients if _follows_factor(loop, gradient)]
    for gradient in followed:
        if gradient.match and gradient.verdict.status == "wrong":
            cause_code = get_message_code(gradient.match.cause)
            if code in ([cause_code] if cause_code else ["sign_flipped", "step_factor"]):
                message = _(
                    "The loop applies that gradient correctly.", code="follows_wrong_gradient"
                )
                return Verdict("loop", "right", message, verdict.understood)
    formulas = [formula for loss in losses for formula in loss.formulas] + loop.loss_formulas
    return verdict if followed and losses else _compare_formulas(verdict, loop.formulas, formulas)


def _compare_formulas(verdict: Verdict, descended: list[str], losses: list[str]) -> Verdict:
    """Return `verdict`, as "partial" if the steps descend a multiple of all the `losses`."""
    if verdict.status != "right" or not (descended and losses) or set(descended) & set(losses):
        return verdict
    message = _(
        "The loop descends {formula}, but the loss is {loss_formula}. Whether the factor between "
        "them is meant as part of the rate could not be decided.",
        code="factor_undecided",
        formula=descended[0],
        loss_formula=losses[0],
    )
    return Verdict("loop", "partial", message, verdict.understood)
