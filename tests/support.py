"""Helpers that several test modules share."""

import io
import json
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
lazy import pandas as pd
lazy from scipy.optimize import linprog

from slopewise import SlopewiseError, cli

REPOSITORY_ROOT = Path(__file__).parent.parent
HOUSES_CSV = REPOSITORY_ROOT / "examples" / "houses.csv"


def require_public_dataset(name):
    """Return the path of the public data set `name`. Skip the test if it does not exist."""
    path = REPOSITORY_ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"public data set not found: {path}")
    return path


def make_regression_data(row_count=200, column_count=3, noise=1.0, seed=0):
    """Return correlated features with different scales and means, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(row_count, column_count)) + 0.6 * rng.normal(size=(row_count, 1))
    y = 4 + latent @ rng.uniform(1, 3, column_count) + noise * rng.normal(size=row_count)
    offsets = rng.uniform(-3, 3, column_count)
    scales = 10 ** rng.uniform(-1, 2, column_count)
    return (latent + offsets) * scales, y


def add_intercept_column(x):
    return np.column_stack([np.ones(len(x)), x])


def get_intercept_and_coefficients(fit):
    return np.array([fit.intercept, *fit.coefficients.values()])


def solve_reference_least_squares(x, y):
    """Return the intercept and slopes from NumPy's SVD solver, on standardized columns."""
    mean, sd = x.mean(axis=0), x.std(axis=0)
    slopes = np.linalg.lstsq((x - mean) / sd, y - y.mean())[0] / sd
    return np.append(y.mean() - mean @ slopes, slopes)


@contextmanager
def raises_error(code, error_type=SlopewiseError, /, **details):
    """Assert that the block raises `error_type` with this code and at least these details."""
    with pytest.raises(error_type) as raised:
        yield raised
    assert_message(raised.value, code, **details)


def assert_message(message, code, /, **details):
    """Assert that an error or a `Message` has this code and at least these details."""
    actual = {name: message.details.get(name) for name in details}
    assert (message.code, actual) == (code, details), str(message)


def find_messages(messages, code):
    """Return the notes, or other `Message`s, that have this code."""
    return [message for message in messages if getattr(message, "code", None) == code]


def run_cli(*arguments, stdin=None):
    """Run the command with `arguments` and the text `stdin` in this process, as a `CliResult`."""
    stdin_stream = io.TextIOWrapper(io.BytesIO((stdin or "").encode()))
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8")
    stderr = io.StringIO()
    argv = ["slopewise", *map(str, arguments)]
    with (
        mock.patch.multiple(sys, argv=argv, stdout=stdout, stderr=stderr, stdin=stdin_stream),
        mock.patch("signal.signal"),
        mock.patch("slopewise.cli.gc"),
        pytest.raises(SystemExit) as exit_info,
    ):
        cli.main()
    stdout.flush()
    cause = exit_info.value.__context__
    return CliResult(
        exit_code=exit_info.value.code or 0,
        stdout=stdout.buffer.getvalue().decode(),
        stderr=stderr.getvalue(),
        error=cause if isinstance(cause, SlopewiseError) else None,
    )


class CliResult(NamedTuple):
    """The exit code and the output of `run_cli`."""

    exit_code: int
    stdout: str
    stderr: str
    error: SlopewiseError | None
    """The error that ended the command, if one did."""

    @property
    def json(self):
        """The parsed `stdout`. The test fails on an error exit, a NaN or an infinity."""
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout, parse_constant=pytest.fail)


def compute_pinball_loss(residuals, tau, weights=None):
    """Return the weighted mean pinball loss of `residuals` at the quantile `tau`."""
    return np.average(np.maximum(tau * residuals, (tau - 1) * residuals), weights=weights)


def solve_reference_quantile_program(x, y, tau, weights=None):
    """Return the coefficients of a quantile fit: the multipliers of its dual linear program."""
    weights = np.ones(len(y)) if weights is None else weights
    bounds = np.outer(weights, [tau - 1, tau])
    norms = np.linalg.norm(x, axis=0)
    result = linprog(-y, A_eq=(x / norms).T, b_eq=np.zeros(x.shape[1]), bounds=bounds)
    return -result.eqlin.marginals / norms


def make_mixed_type_frame(row_count=240):
    """Return numeric, categorical and year columns, with heteroscedastic, autocorrelated noise."""
    rng = np.random.default_rng(7)
    frame = pd.DataFrame({"a": rng.uniform(1, 6, row_count), "b": rng.normal(size=row_count)})
    frame["g"] = rng.choice(["p", "q", "r"], row_count, p=[0.5, 0.3, 0.2])
    frame["flag"] = rng.random(row_count) < 0.4
    frame["year"] = rng.integers(2000, 2008, row_count)
    noise = np.convolve(rng.normal(size=row_count + 2), [0.5, 0.3, 0.2], "valid") * frame.a**0.5
    effects = (frame.g == "q") * frame.a / 2 + frame.flag + frame.year % 3 / 4
    return frame.assign(y=12 + 2 * np.sin(frame.a) + frame.b + effects + noise)


MIXED_TYPE_FORMULAS = [
    "y ~ bs(a, df=6) + ns(b, 3):g",
    "y ~ cut(a, 3) * flag + scale(b)",
    "sqrt(y) ~ poly(a, 3) + I(g == 'q'):b + I(a > 2 & b < 1 | b > 2)",
    "log(y + 2) ~ g * flag * a + offset(log(a))",
    "log10(y / a) ~ C(year) + g:year + exp(b) + a^0.5",
    "y ~ offset(b)",
]
"""Formulas with every kind of term and response, for `make_mixed_type_frame`."""


def make_worker_firm_panel():
    """Return a panel of people in firms, generated by arithmetic so that R can reproduce it.

    Some people have one row, and some firms one person. The firms form five connected
    components, and `person` is nested in `state`.
    """

    def generate_uniform(salt):
        """Return 900 pseudorandom values in [0, 1)."""
        return (np.arange(1, 901) ** 2 * salt + np.arange(900) * 7919) % 10007 / 10007

    person = np.append((generate_uniform(31) * 70).astype(int)[:-12], [*range(70, 80), 80, 80])
    firm = (generate_uniform(57) * 5).astype(int) + 5 * (person > 30) + 5 * (person > 60)
    firm[-4:-1] = 15, 16, 17  # Removing these singletons makes person 80 a singleton too.
    year = 2000 + (generate_uniform(83) * 6).astype(int)
    other = (generate_uniform(101) * 23).astype(int)
    x = generate_uniform(127) * 4 + np.sin(person)
    z = generate_uniform(211) * 3 + firm / 4
    noise = (generate_uniform(307) - 0.5) * (3 + x) + np.cos(person * year)
    levels = {"person": person, "year": year, "firm": firm, "state": person % 9, "other": other}
    y = x - z / 2 + person % 5 + np.sqrt(firm) + year % 3 + noise
    return pd.DataFrame(levels | {"x": x, "z": z, "w": 0.2 + 3 * generate_uniform(401), "y": y})
