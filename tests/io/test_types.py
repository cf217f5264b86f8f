"""The column types that a frame or a file declares are preserved."""

import datetime
import io
from itertools import pairwise

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from support import (
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    solve_reference_least_squares,
)

import slopewise as sw

X, Y = make_regression_data(120, 2)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
INDICES = np.arange(120)


def build_dask_frame(frame, *boundaries):
    """Return `frame` as a Dask frame that is partitioned at the row indices `boundaries`."""
    partitions = [frame.iloc[start:stop] for start, stop in pairwise([0, *boundaries, len(frame)])]
    return dd.from_delayed(list(map(dask.delayed, partitions)), meta=frame.iloc[:0])


def assert_matches_reference(fit):
    """Assert that `fit` has the least-squares coefficients of `Y` on `X`."""
    assert get_intercept_and_coefficients(fit) == approx(solve_reference_least_squares(X, Y))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("template", ["{}", "0{}139"])
def test_integers_stored_as_text_are_categorical(convert, template):
    codes = [template.format(n % 12) for n in INDICES]
    fit = sw.fit(convert({"code": codes, "a": X[:, 0], "y": Y}))
    assert len(fit.coefficients) == 12
    assert f"code[T.{codes[5]}]" in fit.coefficients
    assert any("'code'" in note and "as categories" in note for note in fit.notes)
    assert fit.predict(code=codes[5], a=X[5, 0]) == approx(
        fit.predict({"code": codes, "a": X[:, 0]})[5]
    )


def test_zero_padded_codes_in_csv_are_categorical():
    frame = FRAME.assign(zip=np.resize(["02139", "10001", "94105"], 120))
    fit = sw.fit(io.StringIO(frame.to_csv(index=False)), "y")
    assert fit.coefficients == approx(sw.fit(frame, "y").coefficients)
    assert "zip[T.10001]" in fit.coefficients


@pytest.mark.slow
@pytest.mark.parametrize(("code", "is_categorical"), [("02139", True), ("2139", False)])
def test_late_zero_padding_gives_same_fit_as_early(code, is_categorical):
    rows = [f"{10_001 + n % 3 * 20_000},{n % 7}\n" for n in range(200_000)] + [f"{code},50\n"] * 9
    late, early = (sw.fit(io.StringIO("zip,y\n" + "".join(rows[::step]))) for step in (1, -1))
    assert late.coefficients == approx(early.coefficients)
    assert ("zip[T.10001]" in late.coefficients) == is_categorical


def test_untyped_or_incomplete_integer_text_is_numeric():
    x = np.arange(30_000) % 12
    late_missing = pd.DataFrame({"x": [*x[:-1].astype(str), "?"], "y": 2.0 * x})
    untyped = pd.DataFrame({"x": x, "y": 2 * x}).astype(str)
    for frame in late_missing, untyped, build_dask_frame(late_missing, 20_000):
        assert sw.fit(frame).coefficients == approx({"x": 2})


def test_integer_text_is_numeric_as_target_or_in_arithmetic():
    frame = pd.DataFrame({"x": INDICES % 5, "k": (2 * (INDICES % 5)).astype(str)})
    assert sw.fit(frame, "k").coefficients == approx({"x": 2})
    assert list(sw.fit(frame, formula="x ~ I(k * 1)").coefficients.values()) == approx([0.5])


def test_declared_levels_are_not_parsed():
    frame = FRAME.assign(
        g=pd.Categorical(np.resize(["N/A", "3.10", "3.1"], 120), ["3.1", "3.10", "N/A"])
    )
    fit = sw.fit(frame, "y", features="g")
    assert (list(fit.coefficients), fit.rows_used) == (["g[T.3.10]", "g[T.N/A]"], 120)


HOURS = pd.to_timedelta(INDICES, unit="h")
DURATIONS = {
    **{unit: pd.DataFrame({"t": HOURS.as_unit(unit)}) for unit in ("s", "ms", "us", "ns")},
    "polars": pl.DataFrame({"t": HOURS.to_numpy().astype("m8[ms]")}),
    "arrow": pa.table({"t": HOURS}),
    "pandas on arrow": pa.table({"t": HOURS}).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": {"t": [datetime.timedelta(hours=n) for n in range(120)]},
}


@pytest.mark.parametrize("rows", DURATIONS.values(), ids=DURATIONS)
def test_durations_are_read_in_days_for_any_dtype(rows):
    fit = sw.fit(rows, 2.0 * INDICES)
    assert fit.coefficients == approx({"t": 48})
    for other in [*DURATIONS.values(), io.StringIO(DURATIONS["ns"].to_csv(index=False))]:
        assert fit.predict(other) == approx(2 * INDICES, abs=1e-9)
    with raises_error("model_unit_mismatch", sw.DataError) as raised:
        sw.fit({"t": INDICES, "y": Y}).predict(rows)
    assert "without a unit" in raised.value.args[0]


@pytest.mark.parametrize("name", [None, "year"])
def test_stored_index_is_not_default_target_or_feature(tmp_path, name):
    frame = FRAME.rename_axis(name).sample(frac=0.8, random_state=0)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    for source in tmp_path / "t.parquet", tmp_path / "t.feather", pa.Table.from_pandas(frame):
        fit = sw.fit(source)
        assert (fit.target, fit.coefficients) == ("y", approx(sw.fit(frame).coefficients))
        assert not name or list(sw.fit(source, features=name).coefficients) == [name]


@pytest.mark.parametrize("role", ["target", "weights", "cluster"])
def test_series_with_permuted_index_raises_error(role):
    vectors = {"target": FRAME.y, role: FRAME.y.abs().sort_values()}
    with raises_error("index_order_mismatch", sw.DataError) as raised:
        sw.fit(FRAME[["a", "b"]], **vectors)
    assert ".reindex(" in raised.value.args[0] and ".to_numpy(" in raised.value.args[0]


def test_dict_of_series_with_permuted_index_raises_error():
    with raises_error("index_order_mismatch", sw.DataError, name="y"):
        sw.fit({"a": FRAME.a, "y": FRAME.y.sort_values()})


@pytest.mark.parametrize(
    "values",
    [
        *(pd.period_range("2000", periods=120, freq=unit) for unit in "YQMD"),
        pd.Categorical(INDICES % 4),
        pd.Categorical(pd.to_datetime(INDICES % 4, unit="D")),
    ],
    ids=["years", "quarters", "months", "days", "numbered", "dated"],
)
def test_pandas_dtypes_survive_parquet_feather_and_arrow(tmp_path, values):
    frame = pd.DataFrame({"t": values, "y": Y})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    fit = sw.fit(frame)
    for source in tmp_path / "t.parquet", tmp_path / "t.feather", pa.table(frame):
        assert sw.fit(source).coefficients == approx(fit.coefficients)
        assert fit.predict(source) == approx(fit.predict(frame))


def test_series_with_disjoint_index_is_matched_by_position():
    fit = sw.fit(FRAME[["a", "b"]], FRAME.y.set_axis(INDICES + 500))
    assert_matches_reference(fit)


@pytest.mark.parametrize("boundaries", [(40, 80), (10,), (0, 7, 7, 119)])
def test_dask_series_is_matched_by_position(tmp_path, boundaries):
    for name, columns, file_boundaries in ("x", ["a", "b"], (40, 80)), ("y", ["y"], boundaries):
        build_dask_frame(FRAME[columns], *file_boundaries).to_parquet(
            tmp_path / name, write_index=False
        )
    features, target = dd.read_parquet(tmp_path / "x"), dd.read_parquet(tmp_path / "y").y
    assert_matches_reference(sw.fit(features, target))
    with raises_error("length_mismatch", sw.DataError, values=119):
        sw.fit(features, build_dask_frame(FRAME[:119], 5).y)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["shuffle", "sort_values", "set_index"])
def test_dask_series_stays_aligned_after_shuffle(method):
    reordered = getattr(dd.from_pandas(FRAME.assign(k=INDICES % 7), npartitions=5), method)("k")
    assert_matches_reference(sw.fit(reordered[["a", "b"]], reordered.y))
    with raises_error("length_mismatch", sw.DataError, values=120):
        sw.fit(reordered[reordered.a > X[:, 0].min()][["a", "b"]], reordered.y)


@pytest.mark.parametrize("method", ["shuffle", "sort_values"])
def test_dask_series_with_permuted_index_raises_error(method):
    frame = dd.from_pandas(FRAME, npartitions=3)
    reordered = getattr(frame, method)("a")
    for features, target in (reordered, frame), (frame, reordered):
        with raises_error("index_order_mismatch", sw.DataError):
            sw.fit(features[["a", "b"]], target.y)


@pytest.mark.parametrize(
    "convert",
    [lambda frame: build_dask_frame(frame, 50), pa.table, lambda frame: dict(frame.items())],
)
def test_frame_column_passed_as_vector_is_not_feature(convert):
    frame = convert(FRAME.assign(w=1.0 + INDICES % 3))
    fit = sw.fit(frame, frame["y"], weights=frame["w"])
    expected = sw.fit(frame, "y", weights="w")
    assert (fit.features, fit.coefficients) == (("a", "b"), expected.coefficients)


@pytest.mark.parametrize("step", [1, -1])
def test_dask_text_partitions_share_one_notation(step):
    x = np.concatenate([1_000.5 + INDICES, 2_000 + INDICES])[::step]
    cells = [f"{value:,}".removesuffix(".0").translate(str.maketrans(",.", ".,")) for value in x]
    frame = pd.DataFrame({"x": cells, "y": 2 * x})
    assert sw.fit(build_dask_frame(frame, 120)).coefficients == approx({"x": 2})


def test_lazy_join_requires_sort_to_match_vectors():
    left = pl.DataFrame({"key": INDICES, "a": X[:, 0]}).lazy()
    join = left.join(pl.DataFrame({"key": INDICES, "b": X[:, 1]}).lazy(), on="key")
    with raises_error("unordered_query", sw.DataError):
        sw.fit(join.drop("key"), Y)
    assert_matches_reference(sw.fit(join.sort("key").drop("key"), Y))


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "csv", "dict", "vector"])
def test_large_integer_ids_with_missing_value_stay_distinct(kind):
    codes = [None, *(INDICES[1:] % 6).tolist()]
    large_ids = [code if code is None else 2**60 + code for code in codes]
    frame = FRAME.assign(g=pd.array(large_ids, "Int64"))

    def build_source():
        sources = {
            "polars": pl.from_pandas(frame),
            "arrow": pa.table(frame),
            "csv": io.StringIO(frame.to_csv(index=False)),
            "dict": dict(FRAME.items()) | {"g": large_ids},
        }
        return sources.get(kind, frame)

    cluster = frame.g.rename("other") if kind == "vector" else "g"
    expected = sw.fit(FRAME.assign(g=codes), "y", cluster="g").standard_errors
    fit = sw.fit(build_source(), "y", features=["a", "b"], cluster=cluster)
    assert fit.standard_errors == approx(expected)
    assert list(sw.fit(build_source(), formula="y ~ C(g)").coefficients)[-1] == f"g[T.{2**60 + 5}]"


def test_estimator_rejects_masked_target():
    with raises_error("missing_values", sw.DataError, name="y"):
        sw.LinearRegression().fit(X, np.ma.array(Y, mask=INDICES == 3))


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.list_(pa.int64()))])
def test_list_column_is_ignored(dtype):
    frame = FRAME.assign(tags=pd.Series([[n % 2] for n in INDICES], dtype=dtype))
    for source in frame, pl.from_pandas(frame):
        fit = sw.fit(source, "y")
        assert_matches_reference(fit)
        assert any("tags (lists)" in note for note in fit.notes)


def test_fit_is_independent_of_byte_order():
    x = np.float32(np.column_stack([X, X[:, 0] + X[:, 1]]))
    for convert in np.asarray, pd.DataFrame:
        swapped, native = (sw.fit(convert(x.astype(order)), Y) for order in (">f4", "<f4"))
        assert len(swapped.coefficients) == 2
        assert swapped.coefficients == approx(native.coefficients)


def test_fit_accepts_arrow_stream():
    relation = duckdb.from_df(FRAME).select("a, b, y")
    assert_matches_reference(sw.fit(relation))
    assert_matches_reference(sw.fit(pa.table(FRAME).to_reader()))


@pytest.mark.parametrize(
    ("cells", "file_level_count", "frame_level_count"),
    [(["1.1", "1.9", "1.10"], 3, 3), (["1.5", "1.50", "2"], 3, 3), (["1", "1.0", "2.50"], 2, 3)],
)
def test_dotted_labels_stay_distinct_when_not_decimals(
    tmp_path, cells, file_level_count, frame_level_count
):
    rows = pl.DataFrame({"k": cells * 20, "y": np.sin(np.arange(60))})
    rows.write_csv(tmp_path / "rows.csv")
    for source, level_count in (tmp_path / "rows.csv", file_level_count), (rows, frame_level_count):
        assert len(sw.fit(source, "y ~ C(k)").coefficients) == level_count - 1
        assert len(sw.fit(source, "y ~ 1 | k").effects["k"]) == level_count
