"""Unmodified public tables, fitted with no option but -y and -x."""

import json

import pytest
from pytest import approx
from support import require_public_dataset, run_cli

DEFAULT_FEATURE_FILE_NAMES = [
    "Advertising.csv",
    "Concrete_Data.xls",
    "Consumo_cerveja.csv",
    "ENB2012_data.xlsx",
    "LabeledTianjinRentHouseInfo.csv",
    "airfoil_self_noise.dat",
    "auto-mpg.data",
    "ex0.txt",
    "winequality-red.csv",
]
# The reference fit of these tables omits columns that would be used by default.
EXPLICIT_FEATURE_FILE_NAMES = [
    "cost_revenue_dirty.csv",
    "gdp_per_capita.csv",
    "insurance.csv",
    "jma_tokyo_temperature.csv",
    "tg_4_.csv",
]


def assert_fit_matches_reference(file_name, *, pass_features):
    """Fit the table, compare the result with the reference, and return the JSON record."""
    references = json.loads(require_public_dataset("wild/expected.json").read_text("utf-8"))
    expected = references[file_name]
    flags = ["-y", expected["target"]]
    if pass_features:
        for feature in expected["features"]:
            flags += ["-x", feature]
    record = run_cli("fit", require_public_dataset(f"wild/{file_name}"), *flags, "--json").json
    assert record["rows_used"] == expected["rows_used"]
    assert record["r2"] == approx(expected["r2"], rel=1e-9)
    assert record["intercept"] == approx(expected["intercept"], rel=1e-8)
    slopes = list(expected["coefficients"].values())
    assert list(record["coefficients"].values()) == approx(slopes, rel=1e-7)
    return record


@pytest.mark.slow
@pytest.mark.parametrize("file_name", DEFAULT_FEATURE_FILE_NAMES + EXPLICIT_FEATURE_FILE_NAMES)
def test_fit_matches_reference_with_explicit_features(file_name):
    assert_fit_matches_reference(file_name, pass_features=True)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", DEFAULT_FEATURE_FILE_NAMES)
def test_fit_matches_reference_with_default_features(file_name):
    assert_fit_matches_reference(file_name, pass_features=False)


def test_fit_notes_exact_linear_dependency():
    record = assert_fit_matches_reference("ENB2012_data.xlsx", pass_features=False)
    assert "X4 = 0.5·X2 − 0.5·X3" in " ".join(record["notes"])
