"""`fit.check`: comparison of a learner's recorded history with the fit's descent."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import HOUSES_CSV, add_intercept_column, assert_message, raises_error

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.errors.ConvergenceWarning")

DATA = pl.read_csv(HOUSES_CSV)["area", "bedrooms", "price"].to_numpy().astype(float)
FEATURES, Y = DATA[:, :2], DATA[:, 2]


def build_design_matrix(shift, scale):
    return add_intercept_column((FEATURES - shift) / scale)


X = build_design_matrix(FEATURES.mean(axis=0), FEATURES.std(axis=0))


class FakeTensor:
    """A stub of a PyTorch tensor, which converts only through `detach().cpu().numpy()`."""

    def __init__(self, values):
        self.numpy = lambda: np.float32(values)

    def detach(self):
        return self

    cpu = detach


def run_descent(x=X, learning_rate=0.1, initial_value=0.0, is_sequential=False, step_count=30):
    """Return θ and the loss at the start and after each step of a textbook loop."""
    thetas = [np.full(3, initial_value)]
    update_order = range(3) if is_sequential else [slice(None)]
    for _ in range(step_count):
        theta = thetas[-1].copy()
        for index in update_order:
            theta[index] -= learning_rate * (x.T @ (x @ theta - Y) / len(Y))[index]
        thetas.append(theta)
    return np.array(thetas), np.mean((np.array(thetas) @ x.T - Y) ** 2, axis=1) / 2


@pytest.fixture
def fit():
    return sw.fit(FEATURES, Y, learning_rate=0.1, iterations=30)


def test_check_accepts_correct_history_in_any_format(fit):
    thetas, losses = run_descent()
    for history in (
        {"theta": thetas, "loss": losses},
        {"theta": list(thetas[1:, :, None]), "loss": losses[:-1].tolist()},
        {"loss": losses[1:]},
        {"theta": [(FakeTensor(theta[:1]), FakeTensor(theta[None, 1:])) for theta in thetas]},
        {"loss": [FakeTensor(2 * loss) for loss in losses]},
        {"theta": thetas[:5]},
    ):
        check = fit.check(**history)
        assert check and check.first_step is None, check
        assert_message(check.message, "correct")
    longer_thetas, _ = run_descent(step_count=40)
    assert_message(fit.check(longer_thetas).message, "later_steps_unchecked", step=30)


@pytest.mark.slow
@pytest.mark.parametrize("quantity", ["theta", "loss"])
@pytest.mark.parametrize(
    ("settings", "code", "details"),
    [
        ({"learning_rate": 0.03}, "learning_rate_mismatch", {"actual_rate": approx(0.03)}),
        ({"learning_rate": 0.2}, "gradient_doubled", {}),
        ({"learning_rate": -0.1}, "sign_flipped", {}),
        ({"is_sequential": True}, "sequential_update", {}),
        (
            {"x": build_design_matrix(FEATURES.min(axis=0), np.ptp(FEATURES, axis=0))},
            "scaling_mismatch",
            {"method": "minmax"},
        ),
        (
            {"x": build_design_matrix(FEATURES.mean(axis=0), FEATURES.std(axis=0, ddof=1))},
            "sample_standard_deviation",
            {},
        ),
        ({"x": X * [1, 3, 0.5]}, "unexplained_mismatch", {}),
    ],
)
def test_check_reports_first_mismatch_and_cause(fit, settings, code, details, quantity):
    thetas, losses = run_descent(**settings)
    check = fit.check(theta=thetas) if quantity == "theta" else fit.check(loss=losses)
    assert not check and check.first_step == 1
    assert_message(check.message, code, **details)


def test_check_locates_late_or_non_finite_mismatch(fit):
    thetas, losses = run_descent()
    check = fit.check(thetas * np.where(np.arange(31) >= 7, 1.01, 1)[:, None])
    assert check.first_step == 7
    assert_message(check.message, "unexplained_mismatch")
    assert fit.check(thetas * np.nan, losses * np.inf).first_step == 0


def test_check_diagnoses_initialization_and_recording_errors(fit):
    thetas, _ = run_descent()
    shifted_thetas, _ = run_descent(initial_value=1e4)
    assert_message(fit.check(shifted_thetas).message, "initial_theta_mismatch")
    assert_message(fit.check([thetas[-1]] * 31).message, "constant_history")
    assert_message(fit.check(np.roll(thetas, -1, axis=1)).message, "intercept_last")


def test_check_blames_loss_when_theta_agrees(fit):
    thetas, _ = run_descent()
    message = fit.check(thetas, (thetas @ X.T - Y).sum(1) ** 2).message
    assert_message(message, "sum_squared")
    assert "only the loss is wrong" in message


def test_check_rejects_invalid_history(fit):
    thetas, _ = run_descent()
    for history in [], thetas[:, :2], "text", 3:
        with raises_error("invalid_history", sw.DataError, name="theta", entry_size=3):
            fit.check(history)
    with raises_error("no_history", sw.OptionError):
        fit.check()


def test_check_plot_shows_both_runs(fit):
    thetas, losses = run_descent(learning_rate=0.03)
    _, expected_losses = run_descent()
    loss_axes, *theta_axes = fit.check(thetas, losses).plot().axes
    plotted = [line.get_ydata() for line in loss_axes.lines[:2]]
    np.testing.assert_allclose(plotted, [expected_losses, losses])
    assert len(theta_axes) == 3
