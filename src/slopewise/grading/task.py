"""What the teacher sets: the table, the required parts and the starter file."""

from typing import NamedTuple

import numpy as np

from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray

GRADING_ROW_COUNT = 47
"""A prime above the number of terms, so that no other dimension or constant can equal it."""
DECLARED_SIGNATURES = {
    "loss": "loss(theta, X, y)",
    "gradient": "gradient(theta, X, y)",
    "loop": "gradient_descent(theta, X, y, learning_rate, step_count)",
}
"""A function with one of these signatures declares that it follows the starter file."""


class GradingTable(NamedTuple):
    """A sample of the teacher's table, in its own units, with the target in the last column."""

    names: list[str]
    rows: list[list[float]]
    paths: list[bytes]
    """The files from which it was read."""

    def select_first_feature(self) -> GradingTable:
        rows = [[row[0], row[-1]] for row in self.rows]
        return GradingTable([self.names[0], self.names[-1]], rows, self.paths)

    def add_features(self) -> GradingTable:
        """Return a copy with 20 random features before the target."""
        extra = np.random.default_rng(0).random((len(self.rows), 20)).tolist()
        rows = [[*row[:-1], *values, row[-1]] for row, values in zip(self.rows, extra, strict=True)]
        names = [*self.names[:-1], *(f"x{index}" for index in range(20)), self.names[-1]]
        return GradingTable(names, rows, self.paths)

    def build_test_data(self, row_count: int = GRADING_ROW_COUNT) -> tuple[FloatArray, FloatArray]:
        """Return features and a target with `row_count` rows, similar scales and nonzero means.

        In raw units a large column would hide an error in a small one, and centered columns would
        hide a missing intercept or sequential updates. Noise keeps the rows and columns distinct.
        """
        rng = np.random.default_rng(0)
        data = np.array(self.rows)[np.resize(rng.permutation(len(self.rows)), row_count)]
        sd = data.std(axis=0)
        data = 0.8 * (data - data.mean(axis=0)) / np.where(sd > 0, sd, 1)
        data += np.linspace(0.5, 1.5, data.shape[1]) + rng.normal(0, 0.1, data.shape)
        return data[:, :-1], data[:, -1]


class GradingTask(NamedTuple):
    """The settings with which each submission is graded."""

    table: GradingTable
    required_components: tuple[str, ...] = ()
    timeout_seconds: float = 15
    max_megabytes: int = 2048
    needs_run: bool = False
    """Whether to record the whole descent, for a lab report."""


def build_template(components: tuple[str, ...]) -> str:
    """Return a starter file for `components`, or for all if it is empty, in the current locale."""
    heading = _(
        "`X` is a matrix with a leading column of ones. `y` and `theta` are 1-D arrays, and "
        "`theta[0]` is the intercept."
    )
    docstrings = {
        "loss": _("Return Σ(ŷ − y)² / 2n, where ŷ is `X @ theta` and n is the number of rows."),
        "gradient": _(
            "Return the gradient of Σ(ŷ − y)² / 2n, as an array of the shape of `theta`."
        ),
        "loop": _("Take `step_count` steps of batch gradient descent, and return the last θ."),
    }
    functions = (
        f'def {signature}:\n    """{docstrings[component]}"""\n'
        for component, signature in DECLARED_SIGNATURES.items()
        if component in components or not components
    )
    return "\n\n".join([f'"""{heading}"""\n\nimport numpy as np\n', *functions])
