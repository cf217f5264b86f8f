"""Covariance estimators and cross-validation folds for clustered or autocorrelated rows."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from sklearn.model_selection import TimeSeriesSplit
from support import make_mixed_type_frame, raises_error, run_cli
lazy import dask.dataframe as dd

import slopewise as sw


def fit_statsmodels(frame, options):
    """Fit `y ~ a + b` by weighted least squares, with the covariance that `options` request.

    Any `cluster` option clusters by both `firm` and `year`.
    """
    model = smf.wls("y ~ a + b", frame, weights=frame.w)
    if "cluster" in options:
        groups = np.column_stack([frame.firm.factorize()[0], frame.year])
        return model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    lags = options.get("lags", int(4 * (len(frame) / 100) ** (2 / 9)))
    cov_kwds = {"maxlags": lags, "use_correction": True} if options["errors"] == "hac" else None
    return model.fit(cov_type=options["errors"], cov_kwds=cov_kwds, use_t=True)


def make_firm_frame(row_count):
    """Return weighted rows whose errors are correlated within firms and within years."""
    frame, rng = make_mixed_type_frame(row_count), np.random.default_rng(1)
    firm = rng.integers(0, 30, row_count)
    frame["y"] += rng.normal(size=30)[firm] * (frame.a + frame.b) + frame.year % 5 * frame.b
    return frame.assign(firm=[f"firm {code}" for code in firm], w=rng.uniform(1, 3, row_count))


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [240, 120_000])
@pytest.mark.parametrize(
    "options",
    [
        *({"errors": name} for name in ("hc0", "hc1", "hc2", "hac")),
        *({"errors": "hac", "lags": lags} for lags in (0, 200)),
        {"cluster": ["firm", "year"]},
    ],
    ids=str,
)
def test_covariance_from_parquet_matches_statsmodels(tmp_path, row_count, options):
    frame = make_firm_frame(row_count)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=7_000)
    sw.fit(tmp_path / "rows.parquet", "y ~ a + b", weights="w", save=tmp_path / "m", **options)
    model, expected = sw.load(tmp_path / "m"), fit_statsmodels(frame, options)
    assert model.covariance == approx(expected.cov_params().to_numpy(), rel=1e-8)
    assert model.table()["p"].to_numpy() == approx(expected.pvalues.to_numpy(), rel=1e-6)
    assert model.wald("a = b").f_statistic == approx(expected.f_test("a = b").fvalue, rel=1e-8)


def test_hac_window_spans_files_shorter_than_lags(tmp_path, set_thresholds):
    set_thresholds(head_rows=100)
    frame, options = make_firm_frame(240), {"errors": "hac", "lags": 50}
    for start in range(0, 240, 20):
        frame[start : start + 20].to_csv(tmp_path / f"{start:03}.csv", index=False)
    fit = sw.fit(tmp_path, "y ~ a + b", weights="w", **options)
    expected = fit_statsmodels(frame, options).cov_params().to_numpy()
    assert fit.covariance == approx(expected, rel=1e-8)
    assert "up to lag 50" in str(fit)


def test_two_way_clustering_accepts_arrays():
    frame = make_firm_frame(240)
    expected = fit_statsmodels(frame, {"cluster": "firm,year"}).cov_params().to_numpy()
    x, y, weights = frame[["a", "b"]].to_numpy(), frame.y.to_numpy(), frame.w.to_numpy()
    for clusters in [frame.firm, frame.year], frame[["firm", "year"]]:
        assert sw.fit(x, y, weights=weights, cluster=clusters).covariance == approx(expected)


def compute_held_out_squared_errors(frame, splits):
    """Refit with statsmodels for each pair of training and test indices in `splits`."""
    squared_errors = []
    for training_indices, test_indices in splits:
        fit = smf.ols("y ~ a + b", frame.iloc[training_indices]).fit()
        test_rows = frame.iloc[test_indices]
        squared_errors.append((test_rows.y - fit.predict(test_rows)) ** 2)
    return np.concatenate(squared_errors)


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["drop", "mean"])  # from Gram statistics, and by refitting
def test_group_folds_leave_one_group_out_when_counts_are_equal(missing):
    frame = make_firm_frame(240)
    splits = [
        (np.flatnonzero(frame.firm != firm), np.flatnonzero(frame.firm == firm))
        for firm in set(frame.firm)
    ]
    fit = sw.fit(frame[["a", "b", "firm", "y"]], cv=30, cv_groups="firm", missing=missing)
    assert fit.features == ("a", "b")
    assert fit.cv.rmse**2 == approx(compute_held_out_squared_errors(frame, splits).mean())


def test_time_series_folds_follow_time_column_not_row_order(tmp_path):
    frame = make_firm_frame(240).assign(day=np.datetime64("2020-01-01") + np.arange(240))
    path = tmp_path / "rows.csv"
    frame.sample(frac=1, random_state=0).to_csv(path, index=False)
    cv = run_cli("fit", path, "-y", "y ~ a + b", "--cv-time", "day", "--json").json["cv"]
    squared_errors = compute_held_out_squared_errors(frame, TimeSeriesSplit(5).split(frame))
    assert (cv["rmse"] ** 2, cv["rows"]) == approx((squared_errors.mean(), len(squared_errors)))


def test_time_series_folds_keep_equal_times_together():
    frame = make_firm_frame(240).assign(year=np.repeat([1, 2, 3], [70, 100, 70]))
    with raises_error("too_few_times", sw.DataError, column="year", fold_count=5) as raised:
        sw.fit(frame, "y ~ a + b", cv_time="year")
    assert "`cv`" in str(raised.value)
    frame["year"] = np.repeat([1, 2, 3], [70, 80, 90])
    splits = [(range(70), range(70, 150)), (range(150), range(150, 240))]
    fit = sw.fit(frame, "y ~ a + b", cv_time="year", cv=2)
    assert fit.cv.rmse**2 == approx(compute_held_out_squared_errors(frame, splits).mean())


def test_two_way_clustering_clips_and_reports_negative_eigenvalues():
    frame = make_mixed_type_frame()
    groups = np.column_stack([frame.g.factorize()[0], frame.year])
    reference_model = smf.ols("y ~ a + b + flag + I(a**2)", frame)
    unclipped = reference_model.fit(cov_type="cluster", cov_kwds={"groups": groups}).cov_params()
    fit = sw.fit(frame, "y ~ flag + a + b + a^2", cluster="g,year")
    assert np.linalg.eigvalsh(unclipped)[0] < 0 and "negative variance" in str(fit)
    is_positive = np.diag(unclipped) > 0
    assert (np.isnan(fit.covariance.diagonal()) == ~is_positive).all()
    covariance = fit.covariance[np.ix_(is_positive, is_positive)]
    assert np.linalg.eigvalsh(covariance)[0] > -1e-12
    assert (covariance.diagonal() > np.diag(unclipped)[is_positive]).all()
    assert "negative" not in str(sw.fit(make_firm_frame(240), "y ~ a + b", cluster="firm,year"))


@pytest.mark.slow
def test_dask_partitions_match_pandas_covariance_and_folds():
    frame, formula = make_firm_frame(240), "I(y / a) ~ bs(a, df=5) + b"
    dask_frame = dd.from_pandas(frame, npartitions=4)
    for options in (
        {"errors": "hac"},
        {"cluster": "firm,year"},
        {"cv_groups": "firm"},
        {"cv_time": "b"},
    ):
        actual, expected = sw.fit(dask_frame, formula, **options), sw.fit(frame, formula, **options)
        assert actual.covariance == approx(expected.covariance)
        assert (actual.cv and actual.cv.rmse) == approx(expected.cv and expected.cv.rmse)


def test_two_way_clustering_with_one_row_per_intersection():
    frame = make_firm_frame(240).assign(firm=np.arange(240) // 12, year=np.arange(240) % 12)
    frame["y"] += (frame.firm % 4 + frame.year % 3) * (frame.a + 3 * frame.b)
    expected = fit_statsmodels(frame, {"cluster": "firm,year"}).cov_params().to_numpy()
    fit = sw.fit(frame, "y ~ a + b", weights="w", cluster="firm,year")
    assert fit.covariance == approx(expected, rel=1e-9)
