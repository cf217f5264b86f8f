"""Minibatches, penalties, Huber, sparse data, cross-validation and diagnostics, against peers."""

import warnings

import numpy as np
import statsmodels.api as sm
from harness import (
    assert_close,
    format_duration,
    format_megabytes,
    format_ratio,
    generate_data,
    get_parameters,
    measure_peak_bytes,
    print_row,
    print_table_header,
    time_function,
)
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import cross_val_score

import slopewise as sw

HUBER_THRESHOLD = 1.35
"""The default of both slopewise and `HuberRegressor`."""


def print_comparison(task, goal, ours, peer_name, peer, excess_loss_cell=""):
    """Print one table row from our `Timing` and the peer's."""
    print_row(
        task,
        format_duration(ours.seconds),
        f"{format_duration(peer.seconds)} ({peer_name})",
        format_ratio(peer.seconds / ours.seconds),
        goal,
        excess_loss_cell,
    )


def compare_by_loss(task, *, goal, run_ours, peer_name, run_peer, compute_loss):
    """Time both fits, and exit if `compute_loss` is lower for the peer's model than for ours."""
    ours = time_function(run_ours)
    peer = time_function(run_peer)
    excess_loss = compute_loss(peer.result) / compute_loss(ours.result) - 1
    if excess_loss < -1e-6:
        raise SystemExit(f"{task}: the peer's loss is lower by {-excess_loss:.1e}.")
    print_comparison(task, goal, ours, peer_name, peer, f"{excess_loss:+.0e}")


def compare_by_result(task, *, goal, run_ours, peer_name, run_peer, tolerance):
    """Time both functions, and exit if their results differ by more than `tolerance`."""
    ours = time_function(run_ours)
    peer = time_function(run_peer)
    assert_close(ours.result, peer.result, tolerance)
    print_comparison(task, goal, ours, peer_name, peer)


def compute_residuals(model, x, y):
    parameters = get_parameters(model)
    return y - parameters[0] - x @ parameters[1:]


def generate_standardized_data(row_count, column_count):
    """Return features and a target. The peers need standardized features; this is not timed."""
    x, y = generate_data(row_count, column_count)
    return (x - x.mean(axis=0)) / x.std(axis=0), y


def benchmark_squared_loss(x, y):
    """Print the rows for SGD, and for the lasso and ridge with a selected strength."""

    def compute_mse(model):
        return np.mean(compute_residuals(model, x, y) ** 2)

    sgd = linear_model.SGDRegressor(penalty=None, max_iter=5, tol=None)
    compare_by_loss(
        "5 epochs of SGD",
        goal="3×",
        run_ours=lambda: sw.fit(x, y, batch_size=1, epochs=5),
        peer_name="`SGDRegressor`",
        run_peer=lambda: sgd.fit(x, y),
        compute_loss=compute_mse,
    )
    lasso = linear_model.LassoCV(cv=5)
    compare_by_loss(
        "lasso, strength chosen",
        goal="10×",
        run_ours=lambda: sw.fit(x, y, lasso="cv"),
        peer_name="`LassoCV`",
        run_peer=lambda: lasso.fit(x, y),
        compute_loss=compute_mse,
    )
    ridge = linear_model.RidgeCV(alphas=sw.fit(x, y, ridge="cv").selection.strengths * len(y))
    compare_by_loss(
        "ridge, best of 100 strengths",
        goal="20×",
        run_ours=lambda: sw.fit(x, y, ridge="cv"),
        peer_name="`RidgeCV`",
        run_peer=lambda: ridge.fit(x, y),
        compute_loss=compute_mse,
    )


def benchmark_huber(x, y):
    """Print the row for the Huber loss, with every 20th target made an outlier."""
    y_with_outliers = y + 30 * (np.arange(len(y)) % 20 == 0)

    def compute_huber_objective(model):
        scale = getattr(model, "scale_", None) or model.huber_scale
        magnitudes = np.abs(compute_residuals(model, x, y_with_outliers)) / scale
        linear_losses = 2 * HUBER_THRESHOLD * magnitudes - HUBER_THRESHOLD**2
        losses = np.where(magnitudes <= HUBER_THRESHOLD, magnitudes**2, linear_losses)
        return scale * (1 + losses.mean())

    huber = linear_model.HuberRegressor(alpha=0)
    compare_by_loss(
        "Huber, 5% outliers",
        goal="3×",
        run_ours=lambda: sw.fit(x, y_with_outliers, loss="huber"),
        peer_name="`HuberRegressor`",
        run_peer=lambda: huber.fit(x, y_with_outliers),
        compute_loss=compute_huber_objective,
    )


def benchmark_cross_validation(x, y, tolerance=1e-4):
    """Print the row for 10 folds. The two sides' folds differ, so `tolerance` depends on size."""

    def run_scikit_learn():
        estimator = linear_model.LinearRegression()
        scores = cross_val_score(estimator, x, y, cv=10, scoring="neg_root_mean_squared_error")
        return -scores.mean()

    compare_by_result(
        "10-fold cross-validation",
        goal="50×",
        run_ours=lambda: sw.fit(x, y, cv=10).cv.rmse,
        peer_name="`cross_val_score`",
        run_peer=run_scikit_learn,
        tolerance=tolerance,
    )


def benchmark_diagnostics(x, y):
    """Print the row for the standard errors and the largest Cook's distance."""

    def run_slopewise():
        fit = sw.fit(x, y, diagnostics=True)
        return [*fit.standard_errors.values(), fit.diagnostics.worst[0].cook]

    def run_statsmodels():
        fit = sm.OLS(y, sm.add_constant(x)).fit()
        return [*fit.bse[1:], fit.get_influence().cooks_distance[0].max()]

    compare_by_result(
        "fit with diagnostics",
        goal="10×",
        run_ours=run_slopewise,
        peer_name="statsmodels",
        run_peer=run_statsmodels,
        tolerance=1e-9,
    )


def benchmark_estimator(x, y):
    """Print the row for the overhead of `sw.LinearRegression` over `sw.fit`."""
    compare_by_result(
        "the estimator",
        goal="0.91×",
        run_ours=lambda: get_parameters(sw.LinearRegression().fit(x, y)),
        peer_name="`sw.fit`",
        run_peer=lambda: get_parameters(sw.fit(x, y)),
        tolerance=0,
    )


def benchmark_sparse(row_count, column_count, density):
    """Print the row for a wide sparse matrix, and then the fit's peak memory."""
    rng = np.random.default_rng(0)
    x = sparse.random_array((row_count, column_count), density=density, rng=rng, format="csr")
    y = 2 + x @ rng.standard_normal(column_count) + 0.1 * rng.standard_normal(row_count)
    estimator = linear_model.LinearRegression(tol=1e-12)
    compare_by_loss(
        f"sparse {row_count:,} × {column_count:,}, {density:.1%}",
        goal="1×",
        run_ours=lambda: sw.fit(x, y),
        peer_name="`LinearRegression(tol=1e-12)`",
        run_peer=lambda: estimator.fit(x, y),
        compute_loss=lambda model: np.mean(compute_residuals(model, x, y) ** 2),
    )
    assert_close(get_parameters(sw.fit(x, y)), get_parameters(estimator), 1e-9)
    matrix_size = format_megabytes(x.data.nbytes + x.indices.nbytes)
    peak_size = format_megabytes(measure_peak_bytes(lambda: sw.fit(x, y)))
    print(f"\nThe sparse fit takes {peak_size} in addition to the matrix's {matrix_size}.")


def main():
    warnings.simplefilter("ignore")
    print_table_header(
        "Other solvers and evaluation, on 1,000,000 × 20",
        "task",
        "slopewise",
        "peer",
        "ratio",
        "goal",
        "peer's excess loss",
    )
    x, y = generate_standardized_data(1_000_000, 20)
    benchmark_squared_loss(x, y)
    benchmark_huber(x, y)
    benchmark_cross_validation(x, y)
    benchmark_diagnostics(x, y)
    benchmark_estimator(x, y)
    benchmark_sparse(200_000, 50_000, density=0.001)


if __name__ == "__main__":
    main()
