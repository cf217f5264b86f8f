"""The result of a check: a finding, with its severity and remedy."""

from typing import Any, Literal, NamedTuple

from slopewise.i18n import _
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr
from slopewise.text import join_sentences

Severity = Literal["good", "caution", "bad"]
SEVERITIES: tuple[Severity, ...] = ("bad", "caution", "good")
"""The severities, most severe first."""


class Remedy(NamedTuple):
    """The advice that ends a finding's text."""

    text: str
    options: dict[str, Any] | None = None
    """The options of `sw.fit` that apply the advice, or None if options alone cannot."""

    @property
    def code(self) -> str | None:
        return getattr(self.text, "code", None)


@pickled_as_plain_data
class Finding(NamedTuple):
    """A problem that a check found in a fit or its data.

    Attributes
    ----------
    kind : str
        The category of the problem, as the manual lists them. It is the same in every language.
    text : str
        The problem and its remedy, in sentences. Its `code` identifies the cause within `kind`, and
        its `details` holds the values.
    level : {"good", "caution", "bad"}
        The severity, which is "good" if the fit already allows for the problem.
    remedy : dict or None
        The options of `fit` that remove the problem, if options alone can.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit(range(40), [x**2 + x % 3 for x in range(40)])
    >>> finding = fit.assessment.findings[0]
    >>> finding.kind, finding.level
    ('curvature', 'caution')
    """

    kind: str
    text: str
    level: Severity
    remedy: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return format_repr(self, ("kind", "level", "text"))


class Unchecked(NamedTuple):
    """The result of a check that was skipped, or that could examine only a sample of the rows."""

    kind: str


type Outcome = Finding | Unchecked


def build_finding(
    kind: str, severity: Severity, text: str, remedy: Remedy | None = None
) -> Finding:
    """Return a finding of `text` followed by `remedy`, whose code is the detail `remedy_code`."""
    if remedy is None:
        return Finding(kind, text, severity)
    text = _(join_sentences([text, remedy.text]), remedy_code=remedy.code)
    return Finding(kind, text, severity, remedy.options)
