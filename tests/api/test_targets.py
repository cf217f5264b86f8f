"""`fit_targets`: each target's model equals a separate fit, from as few passes as possible."""

import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from support import get_intercept_and_coefficients, make_regression_data, raises_error, run_cli

import slopewise as sw
from slopewise.dataset.rows import StreamingDataset

TARGETS = ["p", "q", "r"]


def make_targets(x, target_count=4, noise=1.0):
    """Return targets of different scales and means, of which the last is unrelated to `x`."""
    rng = np.random.default_rng(1)
    slopes = rng.normal(size=(x.shape[1], target_count)) / np.maximum(x.std(axis=0), 1)[:, None]
    y = x @ slopes + noise * rng.normal(size=(len(x), target_count))
    y[:, -1] = rng.normal(size=len(x))
    return (y + rng.uniform(-50, 50, target_count)) * 10.0 ** np.arange(target_count)


def make_frame(row_count=300, has_missing=False):
    """Return numeric, categorical and weight columns around `TARGETS`."""
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"a": rng.uniform(1, 6, row_count), "b": rng.normal(size=row_count)})
    frame[TARGETS] = make_targets(frame.to_numpy(), 3)
    frame["g"] = rng.choice(list("abcdefghij"), row_count)
    frame["w"] = rng.uniform(0.5, 2, row_count)
    if has_missing:
        frame.loc[row_count // 2 :: 7, "p"] = np.nan
        frame.loc[::11, "r"] = np.nan
        frame.loc[5::31, "a"] = np.nan
    return frame


def assert_models_equal(actual, expected):
    assert list(actual.coefficients) == list(expected.coefficients)
    assert get_intercept_and_coefficients(actual) == approx(
        get_intercept_and_coefficients(expected), rel=1e-9, abs=1e-11
    )
    for name in "standard_errors", "intercept_standard_error", "r2", "residual_sd", "aic":
        value = getattr(expected, name)
        assert getattr(actual, name) == (value and approx(value, 1e-9, nan_ok=True)), name
    assert (actual.rows_used, actual.features) == (expected.rows_used, expected.features)


def assert_matches_matrix_fits(x, y, **options):
    fits = sw.fit_targets(x, y, **options)
    assert list(fits) == [f"y{index + 1}" for index in range(y.shape[1])]
    for model, column in zip(fits.values(), y.T, strict=True):
        assert_models_equal(model, sw.fit(x, column, **options))
    return fits


def assert_matches_frame_fits(frame, source=None, **options):
    fits = sw.fit_targets(frame if source is None else source, TARGETS, **options)
    assert list(fits) == TARGETS
    for name, model in fits.items():
        others = [other for other in TARGETS if other != name]
        expected = sw.fit(frame.drop(columns=others), name, **options)
        assert_models_equal(model, expected)
        assert model.target == name
        rows = frame.dropna().head(3).assign(g="unseen")
        with pytest.warns(sw.ExtrapolationWarning) if "g" in model.features else np.errstate():
            predictions = [m.predict(rows, unseen="average") for m in (model, expected)]
        assert predictions[0] == approx(predictions[1], rel=1e-8)
    return fits


@pytest.fixture
def passes(monkeypatch):
    """A list that grows by one for each pass over the rows."""
    calls, reduce_batches = [], StreamingDataset.reduce_batches

    def record_pass(dataset, *arguments):
        calls.append(dataset)
        return reduce_batches(dataset, *arguments)

    monkeypatch.setattr(StreamingDataset, "reduce_batches", record_pass)
    return calls


def make_features(name, row_count):
    x, _y = make_regression_data(row_count, 4)
    noise = np.random.default_rng(3).normal(size=row_count)
    return {
        "plain": x,
        "float32": x.astype(np.float32),
        "column-major": np.asfortranarray(x),
        "offset": x + np.array([1.7e9, 0, 0, 0]),
        "correlated": np.column_stack([x, x[:, 0] + 3e-3 * x[:, 0].std() * noise]),
        "nearly dependent": np.column_stack([x, x[:, 0] + 1e-5 * noise]),
        "dependent": np.column_stack([x[:, 0] - x[:, 1], x]),
        "constant": np.column_stack([np.full(row_count, 3.0), x]),
    }[name]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"no_intercept": True}, {"ridge": 0.1}])
@pytest.mark.parametrize("row_count", [60, 6_000])
@pytest.mark.parametrize(
    "name",
    [
        *("plain", "float32", "column-major", "offset", "correlated", "nearly dependent"),
        *("dependent", "constant"),
    ],
)
def test_matrix_targets_match_separate_fits(set_thresholds, name, row_count, options):
    set_thresholds(array_batch_cells=(5_000, 10_000))
    x = make_features(name, row_count)
    assert_matches_matrix_fits(x, make_targets(x - x.mean(axis=0)), **options)


@pytest.mark.parametrize("noise", [1e-3, 1e-5])
def test_nearly_exact_targets_keep_their_residuals(noise):
    x = make_features("plain", 6_000)
    assert_matches_matrix_fits(x, make_targets(x, noise=noise))


def test_constant_and_outlying_targets_match_separate_fits():
    x = make_features("plain", 6_000)
    y = make_targets(x)
    y[:300, 1], y[0, 2] = y[:300, 1] + 1e9, 1e12
    assert_matches_matrix_fits(x, y, weights=np.arange(6_000) >= 300)
    y[:, 0] = 7
    assert_matches_matrix_fits(x, y)


@pytest.mark.parametrize("shape", [(5, 9), (20, 300)])
def test_underdetermined_targets_get_minimum_norm_slopes(shape):
    x = np.random.default_rng(0).normal(size=shape)
    y = make_targets(x)
    for model, column in zip(sw.fit_targets(x, y).values(), y.T, strict=True):
        expected = np.linalg.lstsq(x - x.mean(axis=0), column - column.mean())[0]
        assert list(model.coefficients.values()) == approx(expected)


@pytest.mark.parametrize("column_count", [5, 80])
def test_sparse_features_match_separate_fits(column_count):
    x = sparse.random_array((400, column_count), density=0.2, rng=0, format="csr")
    assert_matches_matrix_fits(x, make_targets(x.toarray()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"features": ["b", "a"], "degree": 3},
        {"formula": "~ log(a) * b + g", "baseline": "g=c"},
        {"formula": "~ bs(a, df=5)"},
        {"formula": "~ a + offset(b)"},
        {"missing": "mean"},
        {"where": "b > -1"},
        {"absorb": "g"},
        {"robust": True, "weights": "w"},
        {"cluster": "g"},
        {"errors": "hac"},
        {"ridge": 0.3, "scale": "minmax", "scale_target": True},
        {"ridge": "cv"},
        {"lasso": 0.05},
        {"positive": True},
        {"loss": "huber"},
        {"loss": "quantile", "features": ["a", "b"]},
        {"learning_rate": 0.1, "iterations": 20},
    ],
    ids=str,
)
def test_named_targets_match_separate_fits(set_thresholds, options, has_missing):
    set_thresholds(batch_cells=500, head_rows=50)
    assert_matches_frame_fits(make_frame(has_missing=has_missing), **options)


def test_level_that_one_target_lacks_has_no_term_in_its_model():
    frame = make_frame()
    frame.loc[frame.g.isin(["a", "d"]), "q"] = np.nan
    fits = assert_matches_frame_fits(frame)
    assert len(fits["p"].coefficients) == len(fits["q"].coefficients) + 2


def test_undefined_term_in_rows_without_any_target_is_ignored():
    frame = make_frame()
    frame.loc[:9, ["a", *TARGETS]] = [0, np.nan, np.nan, np.nan]
    assert_matches_frame_fits(frame, formula="~ log(a)")


@pytest.mark.parametrize("has_missing", [False, True])
def test_file_is_read_once(tmp_path, set_thresholds, passes, has_missing):
    set_thresholds(batch_cells=5_000)
    frame = make_frame(5_000, has_missing)
    frame.to_parquet(tmp_path / "data.parquet")
    sw.fit_targets(tmp_path / "data.parquet", TARGETS, weights="w").table()
    assert len(passes) == 1
    assert_matches_frame_fits(frame, tmp_path / "data.parquet", weights="w")


@pytest.mark.parametrize(
    ("name", "noise", "pass_count"), [("plain", 1, 1), ("plain", 0, 2), ("dependent", 1, 3)]
)
def test_estimator_pass_count_does_not_grow_with_targets(passes, name, noise, pass_count):
    x = make_features(name, 6_000)
    y = np.tile(make_targets(x, noise=noise), 10)
    model = sw.LinearRegression().fit(x, y)
    assert len(passes) <= pass_count
    expected = np.linalg.lstsq(x - x.mean(axis=0), y - y.mean(axis=0), rcond=1e-10)[0]
    assert model.coef_ == approx(expected.T, rel=1e-8)


@pytest.mark.dask
def test_dask_collections_match_separate_fits():
    frame = make_frame(has_missing=True)
    assert_matches_frame_fits(frame, dd.from_pandas(frame, npartitions=3))
    x = make_features("plain", 300)
    y = make_targets(x)
    fits = sw.fit_targets(da.from_array(x, chunks=(100, 4)), da.from_array(y, chunks=(70, 2)))
    assert_models_equal(fits["y2"], sw.fit(x, y[:, 1]))


def test_frame_of_targets_gives_its_column_names():
    frame = make_frame()
    expected = sw.fit_targets(frame, TARGETS)
    for data in frame, frame.drop(columns=TARGETS):
        fits = sw.fit_targets(data, frame[TARGETS])
        assert list(fits) == TARGETS
        assert_models_equal(fits["q"], expected["q"])


def test_result_predicts_every_target_after_saving_and_pickling(tmp_path):
    frame = make_frame(has_missing=True)
    fits = sw.fit_targets(frame, TARGETS, save=tmp_path / "models.json")
    rows = frame.head(8)
    expected = np.column_stack([model.predict(rows) for model in fits.values()])
    for copy in fits, sw.load(tmp_path / "models.json"), pickle.loads(pickle.dumps(fits)):
        assert copy.predict(rows) == approx(expected, nan_ok=True)
        assert copy.table().equals(fits.table())


def test_target_without_rows_is_reported_and_stops_nothing():
    fits = sw.fit_targets(make_frame().assign(q=np.nan), TARGETS)
    assert list(fits) == ["p", "r"]
    assert fits.statistics()["error"].is_null().to_list() == [True, False, True]


@pytest.mark.parametrize(
    ("targets", "options", "code"),
    [
        ([], {}, "no_targets"),
        (["p", "z"], {}, "column_not_found"),
        (["p", "g"], {}, "column_not_numeric"),
        (np.zeros(300), {}, "invalid_shape"),
        (np.zeros((7, 2)), {}, "length_mismatch"),
        (TARGETS, {"features": ["a", "q"]}, "target_has_other_role"),
        (TARGETS, {"formula": "~ a + q"}, "target_has_other_role"),
        (TARGETS, {"formula": "a ~ b"}, "formula_has_target"),
        (TARGETS, {"missing": "error", "features": "b"}, "missing_values"),
        (TARGETS, {"test_size": 0.2}, "unsupported_with_targets"),
        (TARGETS, {"report": "report.html"}, "unsupported_with_targets"),
        (TARGETS, {"learning_rate": 50}, "descent_diverged"),
    ],
)
def test_invalid_request_is_refused(targets, options, code):
    with raises_error(code):
        sw.fit_targets(make_frame(has_missing=True), targets, **options)


@pytest.mark.parametrize("arguments", [["-y", "p", "-y", "q", "-y", "r"], ["-y", "p,q", "-y", "r"]])
def test_command_fits_each_repeated_target(tmp_path, arguments):
    frame = make_frame(has_missing=True)
    frame.to_csv(tmp_path / "data.csv", index=False)
    record = json.loads(run_cli("fit", tmp_path / "data.csv", *arguments, "--json").stdout)
    assert [model["target"] for model in record["models"]] == TARGETS
    expected = sw.fit(frame.drop(columns=["p", "q"]), "r")
    assert record["models"][2]["coefficients"] == approx(expected.coefficients)


def test_file_without_header_is_predicted_with_its_targets_in_place(tmp_path):
    frame = make_frame()[["a", "p", "b", "q"]]
    frame.to_csv(path := tmp_path / "data.csv", index=False, header=False)
    fits = sw.fit_targets(path, ["x2", "x4"])
    expected = sw.fit(frame, "p ~ a + b").predict(frame)
    assert fits.predict(path)[:, 0] == approx(expected)
    assert fits["x2"].predict(path) == approx(expected)
