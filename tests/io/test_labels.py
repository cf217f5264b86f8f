"""A label's identity depends on its stored value, and not on its batch or on its role in a fit."""

import tempfile
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support import raises_error

import slopewise as sw
from slopewise.io.cells.label_vectors import parse_integer_labels
from slopewise.io.labels import compute_level_keys
from slopewise.io.schema import Column
from slopewise.thresholds import use_thresholds

ROWS_PER_GROUP = 60
TINY_BATCHES = {"head_rows": 100, "batch_cells": 256, "initial_read_bytes": 512, "block_bytes": 512}

# Each entry lists the spellings of one label. No spelling belongs to two entries.
NUMERIC_LABELS = [
    *([cell] for cell in ("1", "01", "001", "-1", "0", "7", "02139", "2139")),
    *([cell] for cell in ("3.1", "3.10", "3.9", "250.0", "250.00", "2.50", "1e3", "1E3")),
    *([str(2**53 + offset)] for offset in range(3)),
    *([str(value)] for value in (2**63, 2**64 - 1, 2**64, 10**25, 10**25 + 1)),
    ["0.1000000000000000001"],
    ["0.1000000000000000002"],
    ["12", " 12", "１２"],
]
WORD_LABELS = [
    ["Oslo", "OSLO", "oslo "],
    ["A1", "Ａ１"],
    ["Köln", "Ko\u0308ln"],
    ["aB"],
    ["Ab"],
    ["a7f"],
    ["A7F"],
]
ZONED_TIMES = [
    ["2024-03-01T08:00:00+08:00", "2024-03-01T00:00:00Z", "2024-02-29 19:00:00-05:00"],
    ["2024-03-01T08:00:00Z", "2024-03-01T09:00:00+01:00"],
    ["2024-03-01T08:00:00.100Z"],
    ["2024-03-01T08:00:00.200+00:00"],
    ["2024-03-02T00:00:00+08:00", "2024-03-01T16:00:00Z"],
]


def draw_labels(pool):
    return st.lists(st.sampled_from(pool), min_size=3, max_size=7, unique_by=tuple)


AWKWARD_LABELS = (
    draw_labels(NUMERIC_LABELS)
    | draw_labels(NUMERIC_LABELS + WORD_LABELS * 3)
    | draw_labels(ZONED_TIMES)
)


def make_grouped_frame(labels):
    """Return rows sorted by group, so that a batch sees few labels, and each row's group index."""
    rng = np.random.default_rng(0)
    groups = np.arange(len(labels)).repeat(ROWS_PER_GROUP)
    # Three rows in five have the first spelling, so that it is the most frequent.
    cells = [
        labels[group][max(row % 5 - 2, 0) % len(labels[group])] for row, group in enumerate(groups)
    ]
    x = rng.normal(size=len(groups)).round(4)
    y = (2 * x + 5 * groups + rng.normal(size=len(groups))).round(4)
    return pl.DataFrame({"k": cells, "x": x, "y": y}), groups


def fit_dummies(frame, groups):
    design = np.column_stack([frame["x"], np.eye(groups.max() + 1)[groups]])
    return sm.OLS(frame["y"].to_numpy(), design).fit()


def iter_sources(frame, directory):
    """Yield `frame` as a frame and as files, whole and in parts."""
    yield frame
    frame.write_csv(directory / "whole.csv")
    yield directory / "whole.csv"
    for suffix in "csv", "parquet":
        (directory / suffix).mkdir()
        for index, part in enumerate(frame.iter_slices(ROWS_PER_GROUP)):
            getattr(part, f"write_{suffix}")(directory / suffix / f"{index}.{suffix}")
        yield directory / suffix


@pytest.mark.slow
@settings(max_examples=15)
@given(labels=AWKWARD_LABELS, seed=st.integers(0, 9))
def test_levels_do_not_depend_on_order_batches_or_files(labels, seed):
    frame, groups = make_grouped_frame(labels)
    expected = fit_dummies(frame, groups)
    first_coefficients = None
    for rows in frame, frame.reverse(), frame.sample(fraction=1, shuffle=True, seed=seed):
        with tempfile.TemporaryDirectory() as directory:
            partitioned = dd.from_pandas(rows.to_pandas(), npartitions=len(labels))
            for source in *iter_sources(rows, Path(directory)), partitioned:
                for context in nullcontext(), use_thresholds(**TINY_BATCHES):
                    with context:
                        fit = sw.fit(source, "y ~ x + C(k)")
                    assert len(fit.coefficients) == len(labels)
                    assert fit.r2 == approx(expected.rsquared, rel=1e-9)
                    first_coefficients = first_coefficients or fit.coefficients
                    assert fit.coefficients == approx(first_coefficients, abs=1e-9)


@pytest.mark.slow
@settings(max_examples=30)
@given(labels=AWKWARD_LABELS)
def test_column_gives_same_groups_in_every_role(labels):
    frame, groups = make_grouped_frame(labels)
    dummies = fit_dummies(frame, groups)
    clustered = sm.OLS(frame["y"].to_numpy(), sm.add_constant(frame["x"].to_numpy())).fit(
        cov_type="cluster", cov_kwds={"groups": groups}
    )
    by_index = sw.fit(frame.with_columns(k=groups), "y ~ x", cv_groups="k", cv=len(labels))
    with tempfile.TemporaryDirectory() as directory, use_thresholds(**TINY_BATCHES):
        for source in iter_sources(frame, Path(directory)):
            category = sw.fit(source, "y ~ x + C(k)")
            absorbed = sw.fit(source, "y ~ x | k")
            assert {*absorbed.effects["k"]} == {*category._model.design.levels["k"]}
            for fit in category, absorbed:
                fit.save(Path(directory, "model.json"))
                predictions = sw.load(Path(directory, "model.json")).predict(source)
                assert predictions == approx(dummies.fittedvalues, abs=1e-8)
            fit = sw.fit(source, "y ~ x", cluster="k", cv_groups="k", cv=len(labels))
            assert fit.standard_errors["x"] == approx(clustered.bse[1])
            assert sorted(fit.cv.fold_rmse) == approx(sorted(by_index.cv.fold_rmse))


@pytest.mark.parametrize(
    "cells", [["3.1", "3.9", "3.10"], ["250.0", "250.00", "7"], ["01", "1", "2"]]
)
@pytest.mark.parametrize("formula", ["y ~ C(k)", "y ~ 1 | k"])
def test_codes_in_separate_files_stay_distinct(tmp_path, cells, formula):
    for index, cell in enumerate(cells):
        (tmp_path / f"{index}.csv").write_text("k,y\n" + f"{cell},{5 * index}\n" * 3)
    assert sw.fit(tmp_path, formula).predict({"k": cells}) == approx([0, 5, 10], abs=1e-9)


def test_integers_written_as_floats_are_one_level_in_a_file(tmp_path):
    (tmp_path / "a.csv").write_text("k,y\n1,1\n1,3\n2,10\n2,12\n")
    (tmp_path / "b.csv").write_text("k,y\n1.0,2\n2.0,11\n,7\n")
    for formula in "y ~ C(k)", "y ~ 1 | k":
        assert sw.fit(tmp_path, formula).predict({"k": [1, 2]}) == approx([2, 11])


@pytest.mark.parametrize("formula", ["y ~ C(k)", "y ~ 1 | k"])
def test_float_that_could_be_two_codes_is_refused(formula):
    fit = sw.fit({"k": ["3.1", "3.10", "3.9"] * 2, "y": [1, 5, 9, 3, 7, 11]}, formula)
    with raises_error("ambiguous_level", name="k", number="3.1"):
        fit.predict(k=3.1)
    assert fit.predict(k="3.1") == approx([2])
    assert fit.predict(k=3.9) == approx([10])


def to_arrow_decimals(values):
    return pd.array(list(map(Decimal, values)), pd.ArrowDtype(pa.decimal128(38, 0)))


WIDE_NUMBER_FRAMES = {
    "polars Decimal": lambda values: pl.DataFrame(
        {"k": pl.Series(list(map(Decimal, values)), dtype=pl.Decimal(38, 2))}
    ),
    "Int128": lambda values: pl.DataFrame({"k": pl.Series(values, dtype=pl.Int128)}),
    "pandas Decimal": lambda values: pd.DataFrame({"k": list(map(Decimal, values))}),
    "Arrow Decimal": lambda values: pd.DataFrame({"k": to_arrow_decimals(values)}),
    "Python int": lambda values: {"k": values},
}


@pytest.mark.parametrize("base", [10**17, 2**63 - 20, 10**25])
@pytest.mark.parametrize("storage", WIDE_NUMBER_FRAMES)
def test_long_identifiers_stay_distinct(storage, base):
    indices = [*range(40)] * 2
    rows = WIDE_NUMBER_FRAMES[storage]([base + index for index in indices])
    fit = sw.fit(rows, np.array(indices, float), absorb="k")
    assert list(fit.effects["k"]) == [str(base + index) for index in range(40)]
    assert fit.predict(rows) == approx(indices, abs=1e-9)


@pytest.mark.parametrize("storage", WIDE_NUMBER_FRAMES)
def test_whole_decimals_are_a_numeric_feature(storage):
    values = [1, 2, 3, 4] * 5
    fit = sw.fit(WIDE_NUMBER_FRAMES[storage](values), 2.0 * np.array(values))
    assert fit.coefficients == approx({"k": 2})


def test_fold_groups_above_float_precision_stay_distinct(tmp_path):
    frame, groups = make_grouped_frame([[str(10**17 + index)] for index in range(5)])
    frame.write_csv(tmp_path / "rows.csv")
    expected = sw.fit(frame.with_columns(k=groups), "y ~ x", cv_groups="k").cv.rmse
    assert sw.fit(tmp_path / "rows.csv", "y ~ x", cv_groups="k").cv.rmse == approx(expected)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_late_zero_padded_code_makes_column_categorical(tmp_path, is_reversed):
    lines = [f"{code},{index % 7}" for index, code in enumerate(["7", "110", "60601"] * 30_000)]
    lines += ["02139,1", "02139,2"]
    (tmp_path / "rows.csv").write_text("\n".join(["zip,y", *lines[:: -1 if is_reversed else 1]]))
    fit = sw.fit(tmp_path / "rows.csv", "y")
    assert list(fit.coefficients) == ["zip[T.110]", "zip[T.02139]", "zip[T.60601]"]


def test_string_view_column_is_a_category():
    cells = pd.array(
        pa.array(["a", "b", None] * 4, pa.string_view()), pd.ArrowDtype(pa.string_view())
    )
    rows = pd.DataFrame({"k": cells, "y": [1, 5, 9] * 4})
    assert sw.fit(rows, "y ~ k").predict(rows[:2]) == approx([1, 5])


@pytest.mark.parametrize("value", [1, 1.0, True, "1", "TRUE"])
def test_absorbed_boolean_accepts_one_and_zero(value):
    fit = sw.fit({"k": [True, False] * 3, "y": [4, 1, 5, 2, 6, 3]}, "y ~ 1 | k")
    assert fit.predict(k=value) == approx([5])


def test_zoned_objects_are_grouped_by_instant():
    noon = datetime(2024, 3, 1, 12, tzinfo=UTC)
    times = [noon, noon.astimezone(timezone(timedelta(hours=8))), noon + timedelta(hours=8)] * 2
    fit = sw.fit({"k": times, "y": [1, 3, 9, 1, 3, 9]}, "y ~ 1 | k")
    assert list(fit.effects["k"]) == ["2024-03-01 12:00:00", "2024-03-01 20:00:00"]


@given(st.lists(st.integers(-(2**63), 2**63 - 1)) | st.lists(st.integers(0, 2**64 - 1)))
def test_integer_has_one_key_as_text_and_as_number(values):
    numbers = np.array(values, np.int64 if min(values, default=0) < 0 else np.uint64)
    keys = compute_level_keys(numbers).tolist()
    assert keys == compute_level_keys(np.array(list(map(str, values)), object)).tolist()
    assert len(set(keys)) == len(set(values))


def test_absent_long_identifier_does_not_match_its_neighbor():
    rows = {"k": [10**17, 10**17 + 1000] * 3, "y": [1, 5, 2, 6, 3, 7]}
    with raises_error("level_not_found"):
        sw.fit(rows, "y ~ C(k)", baseline={"k": 10**17 + 1})


@given(
    st.lists(st.none() | st.integers(-(2**63), 2**63 - 1).map(str), min_size=1),
    st.sampled_from([None, "007", "+7", "-0", "-07", "00"]),
)
def test_integer_fast_path_accepts_only_canonical_cells(cells, noncanonical_cell):
    series = pl.Series([*cells, noncanonical_cell], dtype=pl.String)
    labels = parse_integer_labels(series, Column("a"))
    if noncanonical_cell:
        assert labels is None
    else:
        levels = [None if code < 0 else labels.levels[code] for code in labels.codes]
        assert levels == [*cells, None]
