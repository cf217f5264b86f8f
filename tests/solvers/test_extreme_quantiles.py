"""Quantiles near 0 and 1."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import HOUSES_CSV, assert_message, raises_error, run_cli

import slopewise as sw


@pytest.mark.parametrize("quantile", [1e-300, 1e-14, 1 - 1e-16])
def test_quantile_within_tolerance_of_bound_is_refused(quantile):
    result = run_cli("fit", HOUSES_CSV, "--loss", "quantile", "--quantile", quantile)
    assert result.exit_code == 2
    assert_message(result.error, "invalid_option", flag="--quantile")


@pytest.mark.parametrize("row_count", [200, 20_000])
@pytest.mark.parametrize(("quantile", "statistic"), [(1e-9, "min"), (1 - 1e-9, "max")])
def test_extreme_quantile_is_envelope_without_standard_errors(
    quantile, statistic, row_count, tmp_path
):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.choice(list("abc"), row_count), "y": rng.normal(size=row_count)})
    path = tmp_path / "model.json"
    fit = sw.fit(frame, "y ~ g", loss="quantile", quantile=quantile, save=path)
    assert fit.fitted == approx(frame.groupby("g").y.transform(statistic).to_numpy())
    assert fit.standard_errors is None
    with raises_error("no_standard_errors") as raised:
        sw.load(path).wald("g = 0")
    assert raised.value.details["reason"].code == "extreme_quantile"


@pytest.mark.parametrize("quantile", [0.005, 0.995])
def test_quantile_with_one_expected_row_has_standard_errors(quantile):
    fit = sw.fit(HOUSES_CSV, "price ~ area", loss="quantile", quantile=quantile)
    assert fit.rows_used == 200 and fit.standard_errors["area"] > 0
