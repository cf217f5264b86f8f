"""The quantile loss, against a linear program solved by HiGHS."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import train_test_split
from support import (
    HOUSES_CSV,
    add_intercept_column,
    assert_message,
    compute_pinball_loss,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    run_cli,
    solve_reference_quantile_program,
)

import slopewise as sw
from slopewise.dataset.split import Split
from slopewise.plotting.charts import catalog
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.solvers import quantile

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.ExtrapolationWarning")


def make_table(kind, row_count, seed=0):
    """Return x and y of one of `TABLE_KINDS`."""
    rng = np.random.default_rng(seed)
    x, y = make_regression_data(row_count, 3, seed=seed)
    codes = rng.choice(6, row_count, p=[0.5, 0.3, 0.15, 0.04, 0.008, 0.002])
    indicators = np.eye(6)[codes][:, 1:]
    indicators = indicators[:, indicators.any(axis=0)]
    integers = rng.integers(0, 4, (row_count, 3)) * 1.0
    return {
        "heavy tails": (x, y + rng.standard_cauchy(row_count)),
        "unequal variance": (x, y * np.exp(x[:, 0] / x[:, 0].std() / 3)),
        "ties": (integers, integers[:, 0] + rng.integers(0, 5, row_count)),
        "mostly zero": (x, np.where(rng.random(row_count) < 0.7 + 0.2 * np.sin(y), 0, y)),
        "rare levels": (np.column_stack([x, indicators]), y + 30 * indicators.sum(axis=1)),
        "ratings by level": (indicators, indicators.sum(axis=1) + rng.integers(1, 6, row_count)),
        "sorted": (x[np.argsort(y)], np.sort(y)),
    }[kind]


TABLE_KINDS = [
    "heavy tails",
    "unequal variance",
    "ties",
    "mostly zero",
    "rare levels",
    "ratings by level",
    "sorted",
]


def compute_min_pinball_loss(x, y, tau, weights=None):
    """Return the mean pinball loss of the reference fit, which has an intercept."""
    design = add_intercept_column(x)
    coefficients = solve_reference_quantile_program(design, y, tau, weights)
    return compute_pinball_loss(y - design @ coefficients, tau, weights)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TABLE_KINDS)
@pytest.mark.parametrize("tau", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("row_count", [12, 300, 9_000])
def test_quantile_loss_matches_linear_program(set_thresholds, kind, tau, row_count):
    set_thresholds(min_simplex_rows=50)  # so that most rows are excluded and aggregated
    set_thresholds(array_batch_cells=(4_000, 4_000))
    x, y = make_table(kind, row_count)
    weights = None if tau == 0.5 else np.random.default_rng(1).uniform(0.1, 5, row_count)
    fit = sw.fit(x, y, loss="quantile", quantile=tau, weights=weights)
    min_loss = compute_min_pinball_loss(x, y, tau, weights)
    assert compute_pinball_loss(y - fit.predict(x), tau, weights) <= min_loss * (1 + 1e-11) + 1e-13
    assert fit.optimality <= 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize("intercept", [True, False])
def test_quantile_coefficients_match_linear_program(convert, intercept):
    x, y = make_table("heavy tails", 7_000)
    x = np.float32(x).astype(float)
    fit = sw.fit(convert(x), y, loss="quantile", quantile=0.75, intercept=intercept)
    design = add_intercept_column(x) if intercept else x
    expected = solve_reference_quantile_program(design, y, 0.75)
    start = 0 if intercept else 1
    assert get_intercept_and_coefficients(fit)[start:] == approx(expected, rel=1e-9)
    assert np.isfinite(list(fit.standard_errors.values())).all()


@pytest.mark.parametrize("row_count", [40, 20_000])
@pytest.mark.parametrize("outlier", [1e9, 9.97e36])
def test_quantile_fit_is_invariant_to_outlier_magnitude(row_count, outlier):
    x, y = make_regression_data(row_count)
    y[3] = 1e3
    expected = get_intercept_and_coefficients(sw.fit(x, y, loss="quantile"))
    y[3] = outlier
    fit = sw.fit(x, y, loss="quantile")
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-10)


def test_quantile_fit_is_equivariant_to_offsets_and_units():
    minutes = np.arange(51.0)
    y = 0.5 * minutes + np.sin(minutes)
    slope = sw.fit(minutes, y, loss="quantile").coefficients["x1"]
    fit = sw.fit(1.7e12 + 6e4 * minutes, 1e-30 * y, loss="quantile")
    assert fit.coefficients["x1"] == approx(slope * 1e-30 / 6e4, rel=1e-10, abs=0)


def test_intercept_only_fit_equals_sample_quantile():
    houses = pd.read_csv(HOUSES_CSV).head(199)
    fit = sw.fit(houses, formula="price ~ 1", loss="quantile", quantile=0.25)
    assert fit.intercept == approx(np.quantile(houses.price, 0.25, method="inverted_cdf"))


def test_quantile_fit_drops_dependent_terms_and_reports_raw_powers():
    x, y = make_regression_data(150, 1)
    fit = sw.fit(np.column_stack([x, 2 * x]), y, loss="quantile", degree=3)
    expected = solve_reference_quantile_program(x ** np.arange(4), y, 0.5)
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-7)


def test_quantile_solver_warns_on_nonconvergence(monkeypatch):
    monkeypatch.setattr(
        quantile, "solve_linear_program", lambda program, *_: (0 * program.excluded_score, 1.0)
    )
    with pytest.warns(sw.ConvergenceWarning, match="Short of the optimum"):
        fit = sw.fit(*make_regression_data(), loss="quantile")
    assert "exact" not in fit.verdict and fit.standard_errors is None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["heavy tails", "mostly zero", "ratings by level"])
def test_quantile_solver_streams_in_sublinear_memory(tmp_path, monkeypatch, set_thresholds, kind):
    set_thresholds(max_cached_bytes=0)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # or the peak depends on how threads interleave
    peaks = []
    for row_count in 1_000_000, 3_000_000:
        x, y = make_table(kind, row_count)
        path = tmp_path / f"{row_count}.parquet"
        pd.DataFrame(x).assign(y=y).rename(columns=str).to_parquet(path, row_group_size=50_000)
        tracemalloc.start()
        fit = sw.fit(path, "y", loss="quantile", quantile=0.4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        in_memory_fit = sw.fit(x, y, loss="quantile", quantile=0.4)
        design = add_intercept_column(x)
        actual_residuals = y - design @ get_intercept_and_coefficients(fit)
        expected_residuals = y - design @ get_intercept_and_coefficients(in_memory_fit)
        expected_loss = compute_pinball_loss(expected_residuals, 0.4)
        assert compute_pinball_loss(actual_residuals, 0.4) == approx(expected_loss, rel=1e-12)
    assert peaks[1] - peaks[0] < 0.25 * 2_000_000 * 8 * (x.shape[1] + 1)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_standard_errors_match_quantreg(is_weighted):
    """The values are those of summary(rq(price ~ area + age, 0.9), se = "ker") in R."""
    houses = pd.read_csv(HOUSES_CSV)
    weights = houses.bedrooms.to_numpy() if is_weighted else None
    fit = sw.fit(
        houses[["area", "age"]], houses.price, loss="quantile", quantile=0.9, weights=weights
    )
    expected = [
        [16513.1559654, 8.36333386223, 210.6584346],
        [27458.570372, 14.4027127562, 230.133837432],
    ]
    assert fit.table()["standard_error"].to_list() == approx(expected[is_weighted], rel=1e-8)


@pytest.mark.slow
def test_intervals_cover_true_slope_under_heteroskedasticity():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(200):
        x = rng.uniform(0, 3, 1_500)
        y = 1 + x + (0.5 + x) * rng.normal(size=len(x))
        slope = sw.fit(x, y, loss="quantile", quantile=0.8).table().row(1, named=True)
        covered.append(slope["lower"] < 1 + 0.841621 < slope["upper"])
    assert 0.91 <= np.mean(covered) <= 0.99


def test_standard_errors_are_omitted_when_ties_prevent_density_estimate():
    fit = sw.fit(np.arange(100.0), 5.0 * (np.arange(100) % 10 == 0), loss="quantile")
    assert get_intercept_and_coefficients(fit).tolist() == [0, 0]
    no_covariance = fit._result.model.covariance_estimate
    assert fit.standard_errors is None and no_covariance.reason == "ties"
    assert no_covariance.describe_reason() in " ".join(str(fit).split())


@pytest.mark.parametrize("formula", ["price ~ area + district", "log(price) ~ log(area)"])
def test_held_out_pinball_loss_matches_sklearn(formula):
    houses = pd.read_csv(HOUSES_CSV)
    options = {"formula": formula, "loss": "quantile", "quantile": 0.83}
    fit = sw.fit(houses, test_size=0.25, **options)
    training_rows, test_rows = train_test_split(houses, random_state=0)
    for scores, rows in (fit.train, training_rows), (fit.test, test_rows):
        predicted = fit.predict(rows)
        assert scores.loss == approx(mean_pinball_loss(rows.price, predicted, alpha=0.83))
        assert scores.share_below == approx(np.mean(rows.price < predicted - 1e-4))
    folds = Split(0, fold_count=4).assign_folds(0, 200)
    predicted = np.zeros(200)
    for fold in range(4):
        test_mask = folds == fold
        predicted[test_mask] = sw.fit(houses[~test_mask], **options).predict(houses[test_mask])
    expected = mean_pinball_loss(houses.price, predicted, alpha=0.83)
    assert sw.fit(houses, cv=4, **options).cv.loss == approx(expected)


def test_compare_ranks_by_pinball_loss():
    """The variance depends on `a`, which dominates a high quantile. The mean depends on `b`."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 3, (2, 2_000))
    frame = {"a": a, "b": b, "y": 0.3 * b + a * rng.normal(size=2_000)}
    assert sw.compare(frame, "y ~ a", "y ~ b")[0].features == ("b",)
    ranked = sw.compare(frame, "y ~ b", "y ~ a", loss="quantile", quantile=0.95)
    assert ranked[0].features == ("a",) and "pinball loss" in str(ranked)


@pytest.mark.slow
@pytest.mark.parametrize("tau", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(
    "options",
    [
        *({"solver": rule} for rule in ("gd", "momentum", "nesterov", "adam")),
        {"batch_size": 16},
        {"solver": "gd", "scale": "minmax", "scale_target": True},
    ],
)
def test_default_quantile_descent_converges(tau, options):
    x, y = make_regression_data()
    fit = sw.fit(x, y + 1e4, loss="quantile", quantile=tau, **options)
    min_loss = compute_min_pinball_loss(x, y, tau)
    assert compute_pinball_loss(y + 1e4 - fit.predict(x), tau) == approx(min_loss, rel=1e-3)
    assert fit.descent.converged and fit.gradient_check and "falling" in str(fit)


@pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")
@pytest.mark.parametrize("batch_size", [None, 200])
def test_fixed_rate_descent_matches_reference_loop(batch_size):
    x, y = make_regression_data()
    options = {"learning_rate": 0.7, "iterations": 40, "batch_size": batch_size}
    history = sw.fit(x, y, loss="quantile", quantile=0.3, **options).history
    scaled = add_intercept_column((x - x.mean(axis=0)) / x.std(axis=0))
    theta = np.zeros(4)
    for _ in range(40):
        theta += 0.7 * scaled.T @ (0.3 - (y < scaled @ theta)) / len(y)
    assert history.theta[-1] == approx(theta)
    assert history.loss[-1] == approx(compute_pinball_loss(y - scaled @ theta, 0.3))


def test_summary_reports_quantile_instead_of_mean_statistics():
    arguments = "fit", HOUSES_CSV, "-y", "price", "--loss", "quantile", "--quantile", 0.9
    text = run_cli(*arguments, "--cv", 3).stdout
    record = run_cli(*arguments, "--json").json
    assert text.startswith("0.9 quantile of price = ") and "pinball loss" in text
    assert "R²" not in text and "AIC" not in text and "reached the exact optimum" not in text
    assert (record["loss"], record["quantile"], record["aic"]) == ("quantile", 0.9, None)
    houses = pd.read_csv(HOUSES_CSV)
    fit = sw.fit(houses, "price", loss="quantile", quantile=0.9)
    assert f"{np.mean(houses.price <= fit.predict(houses) + 1e-4):.1%} of the rows lie on" in text


def test_quantile_fit_has_confidence_but_no_prediction_interval():
    x, y = make_regression_data()
    fit = sw.fit(x, y, loss="quantile")
    _, lower, upper = fit.predict(np.zeros((1, 3)), interval=0.95, mean=True)
    intercept = fit.table().row(0, named=True)
    assert (lower[0], upper[0]) == approx((intercept["lower"], intercept["upper"]))
    with raises_error("quantile_prediction_interval", sw.DataError):
        fit.predict(x, interval=0.95)


def test_estimator_accepts_quantile_options():
    x, y = make_regression_data()
    model = sw.LinearRegression(loss="quantile", quantile=0.2).fit(x, y)
    expected = solve_reference_quantile_program(add_intercept_column(x), y, 0.2)
    assert [model.intercept_, *model.coef_] == approx(expected)


def test_contours_are_level_sets_of_pinball_loss():
    x, y = make_regression_data(200, 1)
    fit = sw.fit(x, y, loss="quantile", quantile=0.8)
    contours = catalog.build_figure_spec(PlotData(fit._result), "contours").panels[0].marks[0]
    contour_thetas = np.column_stack([contours.x, contours.y]).reshape(12, -1, 2)[5, :-1]
    scaled = add_intercept_column((x - x.mean()) / x.std())
    losses = [compute_pinball_loss(y - scaled @ theta, 0.8) for theta in contour_thetas]
    assert np.ptp(losses) < 0.01 * np.mean(losses)


def test_saved_model_preserves_quantile_loss(tmp_path):
    path = tmp_path / "model.json"
    fit = sw.fit(HOUSES_CSV, "price", features="area", loss="quantile", quantile=0.9, save=path)
    model = sw.load(path)
    assert str(model).startswith("0.9 quantile of price = ") and model.aic is None
    assert model.standard_errors == fit.standard_errors
    printed = run_cli("predict", path, "area=1650", "--interval", 0.9, "--mean").stdout
    assert printed.startswith(f"0.9 quantile of price = {fit.predict(area=1650)[0]:.8g}")
    assert "90% interval for the 0.9 quantile" in printed
    result = run_cli("predict", path, "area=1650", "--interval", 0.9)
    assert_message(result.error, "quantile_prediction_interval")
    assert "--mean" in result.stderr
    path.write_text(path.read_text().replace('"quantile"', '"hinge"'))
    with raises_error("invalid_model_file", sw.DataError, field="loss.name", value="hinge"):
        sw.load(path)


def test_partitioned_fit_matches_in_memory_fit():
    x, y = make_table("heavy tails", 30_000)
    dask_x, dask_y = da.from_array(x, chunks=7_000), da.from_array(y, chunks=7_000)
    fit = sw.fit(dask_x, dask_y, loss="quantile", quantile=0.7)
    expected = get_intercept_and_coefficients(sw.fit(x, y, loss="quantile", quantile=0.7))
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-10)
