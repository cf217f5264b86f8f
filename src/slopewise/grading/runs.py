"""A learner's whole descent beside a correct one, for the lab report."""

from types import FrameType

import numpy as np

from slopewise.descent.textbook import take_step
from slopewise.grading.descent_variants import VectorFunction
from slopewise.grading.execution import Submission
from slopewise.grading.functions import Evaluation
from slopewise.grading.known_errors import compute_half_rss, compute_half_rss_gradient
from slopewise.grading.loops import GradedLoop, replay_loop
from slopewise.grading.source import Block
from slopewise.grading.tracing import Interrupted, Trace, read_frame
from slopewise.grading.variables import take_snapshot
from slopewise.grading.verdicts import DescentRun
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray
from slopewise.text import join_sentences

_MAX_STEPS = 10_000
_MAX_PLOTTED_POINTS = 400
_GRADIENT_STEP_COUNT = 100


def record_loop_run(submission: Submission, loop: GradedLoop) -> DescentRun | None:
    """Replay `loop`, and read θ at each iteration of its outermost loop."""
    match = loop.match
    root = match.recording.outermost
    thetas: list[FloatArray] = []
    frames: list[FrameType] = []

    def read_theta(block: Block, frame: FrameType) -> None:
        if block is root.loop:
            frames[:] = frames or [frame]
            if frame is not frames[0] or len(thetas) > _MAX_STEPS:
                raise Interrupted
            thetas.append(match.layout.read_theta(take_snapshot(read_frame(block, frame))))

    trace = Trace(max_loop_seconds=np.inf)
    replay_loop(submission, match.recording, read_theta, trace)
    if not (thetas and loop.dataset):
        return None
    final = next(item.final for item in trace.recordings if item.loop is root.loop)
    if final:
        thetas.append(match.layout.read_theta(final))
    x, y = loop.dataset.read_data(root.entry)
    if match.recording not in submission.trace.recordings:
        sentences = [_("Your loop, called by the checker on scaled rows of the table.")]
    elif submission.has_served_table:
        sentences = [_("Your loop, with the table in place of your data file.")]
    else:
        sentences = [_("Your loop, on the data of your own run.")]
    if not final:
        sentences.append(_("It was stopped early."))
    if match.update.rule == "ridge":
        sentences.append(_("Its ridge term keeps it from reaching the least-squares fit."))
    rate = _compute_stable_rate(x)
    if match.update.rule in ("plain", "ridge") and len(match.steps.batches[0][1]) == len(y):
        has_wrong_factor = not loop.formulas and np.isfinite(loop.factor)
        rate = abs(match.update.step_size * len(y) / (loop.factor if has_wrong_factor else 1))
    return _build_run(sentences, x, y, thetas, rate)


def record_gradient_run(gradient: Evaluation) -> DescentRun:
    """Descend from zero with the learner's `gradient`, for a submission that has no loop."""
    x, y = gradient.probe.x, gradient.probe.y
    rate = _compute_stable_rate(x) / 2
    factor = (
        gradient.match.factor * len(y)
        if gradient.match and gradient.verdict.status == "right"
        else 1
    )
    thetas = _descend(
        gradient.compute_output, np.zeros(x.shape[1]), rate / factor, _GRADIENT_STEP_COUNT
    )
    sentence = _("The checker's loop with your gradient, on scaled rows of the table.")
    return _build_run([sentence], x, y, thetas, rate)


def _compute_stable_rate(x: FloatArray) -> float:
    return float(f"{len(x) / np.linalg.norm(x, 2) ** 2:.1g}")


def _descend(
    compute_gradient: VectorFunction, theta: FloatArray, rate: float, step_count: int
) -> list[FloatArray]:
    thetas = [theta]
    for _step in range(step_count):
        thetas.append(take_step(thetas[-1], compute_gradient(thetas[-1]), rate))
    return thetas


def _build_run(
    sentences: list[str], x: FloatArray, y: FloatArray, thetas: list[FloatArray], rate: float
) -> DescentRun:
    """Return the run of `thetas`, with batch descent at `rate` as the reference."""

    def compute_loss(theta: FloatArray) -> float:
        return float(compute_half_rss(theta, x, y) / len(y))

    def compute_gradient(theta: FloatArray) -> FloatArray:
        return np.asarray(compute_half_rss_gradient(theta, x, y) / len(y))

    def subsample(count: int) -> list[int]:
        return sorted(
            {*np.linspace(0, count - 1, _MAX_PLOTTED_POINTS).round().astype(int).tolist()}
        )

    reference = _descend(compute_gradient, thetas[0], rate, len(thetas) - 1)
    steps, rows = subsample(len(thetas)), subsample(len(y))
    optimum = np.linalg.lstsq(x, y)[0]
    sentence = _(
        "The reference is batch gradient descent on Σ(ŷ − y)² / 2n from the same start, at rate "
        "{rate:.3g}.",
        rate=rate,
    )
    return DescentRun(
        description=join_sentences([*sentences, sentence]),
        features=x[rows, 1:].tolist(),
        target=y[rows].tolist(),
        steps=steps,
        losses=[compute_loss(thetas[step]) for step in steps],
        reference_losses=[compute_loss(reference[step]) for step in steps],
        theta=thetas[-1].tolist(),
        optimum=optimum.tolist(),
        min_loss=compute_loss(optimum),
    )
