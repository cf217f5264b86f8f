"""The verdict on each function or loop of a submission, and the grade that combines them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from slopewise.grading.task import DECLARED_SIGNATURES
from slopewise.i18n import N_, _
from slopewise.text import join_sentences

COMPONENT_LABELS = {"loss": N_("loss"), "gradient": N_("gradient"), "loop": N_("loop")}
STATUSES_WORST_FIRST = ("wrong", "unchecked", "partial", "right")


class Verdict(NamedTuple):
    """The outcome of grading one loss, gradient or loop."""

    component: str
    status: str
    message: str
    understood: str = ""
    """Which code it was, and the evidence on which it was graded."""

    @classmethod
    def from_error(cls, component: str, cause: str, understood: str = "") -> Verdict:
        """Return the verdict that `component` is wrong because of `cause`."""
        heading = _("The {component} is wrong.", component=_(COMPONENT_LABELS[component]))
        return cls(component, "wrong", join_sentences([heading, cause]), understood)


@dataclass(frozen=True)
class DescentRun:
    """A learner's descent and a correct one, on the same data and from the same θ."""

    description: str
    features: list[list[float]]
    target: list[float]
    steps: list[int]
    losses: list[float]
    reference_losses: list[float]
    theta: list[float]
    """The learner's last θ, with the intercept first."""
    optimum: list[float]
    min_loss: float


@dataclass(frozen=True)
class Grade:
    """The result for one submission. The fields up to `numeric` are documented keys of the JSON."""

    status: str
    """One of `STATUSES_WORST_FIRST`."""
    message: str
    parts: dict[str, str] = field(default_factory=dict)
    """The status of each component that was found: "loss", "gradient" and "loop"."""
    understood: str = ""
    """Which code was taken for each component, and how it was run."""
    relative_error: float | None = None
    analytic: list[float] = field(default_factory=list)
    numeric: list[float] = field(default_factory=list)
    codes: dict[str, str | None] = field(default_factory=dict)
    """The code of each component's worst verdict and, under "submission", of any other problem."""
    run: DescentRun | None = None

    @classmethod
    def from_failure(cls, message: str) -> Grade:
        """Return the grade of a submission that could not be run, for the reason in `message`."""
        return cls("unchecked", message, codes={"submission": get_message_code(message)})

    @classmethod
    def from_verdicts(cls, verdicts: Iterable[Verdict]) -> Grade:
        """Combine `verdicts`. One whose component is "submission" concerns the whole file."""
        verdicts = list(verdicts)
        worst_first = sorted(verdicts, key=lambda item: STATUSES_WORST_FIRST.index(item.status))
        parts = {
            component: combine_statuses(statuses)
            for component in COMPONENT_LABELS
            if (statuses := {item.status for item in verdicts if item.component == component})
        }
        status = combine_statuses({verdict.status for verdict in verdicts})
        if status == "partial" and "loop" not in parts and len(parts) < 2:
            status = "unchecked"  # a loss or a gradient alone is too little to grade
        return cls(
            status=status,
            message=join_sentences(dict.fromkeys(verdict.message for verdict in worst_first)),
            parts=parts,
            understood=join_sentences(dict.fromkeys(verdict.understood for verdict in verdicts)),
            codes={item.component: get_message_code(item.message) for item in worst_first[::-1]},
        )


def build_missing_verdict(component: str) -> Verdict:
    """Return the verdict on a required `component` that is absent."""
    message = _(
        "The required {component} was not found. Define `{signature}`.",
        code="component_missing",
        component=_(COMPONENT_LABELS[component]),
        signature=DECLARED_SIGNATURES[component],
    )
    return Verdict(component, "wrong", message)


def combine_statuses(statuses: Collection[str]) -> str:
    """Return "wrong" if any of `statuses` is, or else the only status, or else "partial"."""
    if "wrong" in statuses:
        return "wrong"
    return next(iter(statuses)) if len(set(statuses)) == 1 else "partial"


def get_message_code(message: str) -> str | None:
    return getattr(message, "code", None)
