"""A polars query whose rows come in no fixed order."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import raises_error

import slopewise as sw

X = np.arange(40.0)
ROWS = pl.LazyFrame({"x": X, "g": X % 2})
UNION = pl.union([ROWS.head(20), ROWS.tail(20)])
JOIN = ROWS.join(ROWS.select("x"), on="x")


@pytest.mark.parametrize(
    "query",
    [
        UNION,
        UNION.sort("g"),
        ROWS.unpivot("g", index="x"),
        pl.concat([JOIN.head(20).sort("x"), JOIN.tail(20)]),
    ],
    ids=["union", "sort with ties", "unpivot", "sort of one branch"],
)
def test_unordered_query_refuses_target_array(query):
    with raises_error("unordered_query"):
        sw.fit(query, 3 * X, features="x")
    assert sw.fit(
        query.sort("x"), 3 * query.sort("x").collect()["x"].to_numpy(), features="x"
    ).r2 == approx(1)
    fit = sw.fit(query.with_columns(y=3 * pl.col("x")), "y", features="x")
    assert fit.coefficients == approx({"x": 3})


@pytest.mark.parametrize(
    "query", [pl.concat([ROWS.head(20), ROWS.tail(20)]), UNION.sort("x").drop("g")]
)
def test_ordered_query_takes_target_array(query):
    assert sw.fit(query, 3 * X, features="x").coefficients == approx({"x": 3})


def test_random_sample_is_drawn_once(set_thresholds):
    set_thresholds(head_rows=100)
    rows = pl.LazyFrame({"x": np.arange(900.0), "y": np.sin(np.arange(900))})
    fit = sw.fit(rows.filter(pl.int_range(pl.len()).shuffle() < 400))
    assert fit.residuals.sum() == approx(0, abs=1e-9)
