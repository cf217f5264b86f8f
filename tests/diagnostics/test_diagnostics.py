"""`fit.diagnostics`, and the notes that report each pattern in the residuals."""

import numpy as np
import pytest
from support import assert_message, find_messages, make_regression_data, raises_error

import slopewise as sw

RNG = np.random.default_rng(0)
A = RNG.uniform(1, 9, 300)
B = RNG.normal(size=300)
NOISE = RNG.normal(size=300)


def collect_notes(y, **extra_columns):
    """Return the notes of a fit of `y` on `A`, `B` and `extra_columns`."""
    return sw.fit({"a": A, "b": B, **extra_columns, "y": y}).notes


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [12, 50, 400, 20_000])
def test_diagnostics_have_no_false_positives(row_count):
    for seed in range(40):
        x, y = make_regression_data(row_count, 1 + seed % 4, seed=seed)
        assert sw.fit(x, y).diagnostics.findings == (), seed


def test_curvature_finding_names_column():
    (note,) = collect_notes(0.3 * A**2 + 4 * B + NOISE)
    assert_message(note, "curvature_in_term", name="a", degree=2)
    assert "`degree=2`" in note


def test_unequal_variance_finding_names_column():
    (note,) = collect_notes(A + B + A * NOISE)
    assert_message(note, "heteroscedasticity_affects_inference", name="a")
    assert "`robust=True`" in note


def test_outlier_finding_names_row():
    (note,) = collect_notes(A + B + NOISE + 40 * (np.arange(300) == 16))
    assert_message(note, "outlying_row", row_number=17)
    assert "row 17" in note and '`loss="huber"`' in note


def test_collinearity_finding_names_only_collinear_terms():
    (note,) = collect_notes(A + B + NOISE, near_a=A + RNG.normal(0, 0.1, 300))
    assert_message(note, "high_variance_inflation")
    assert note.details["terms"].keys() == {"a", "near_a"}


@pytest.mark.parametrize(("noise_sd", "code"), [(0, "leak_copy"), (0.01, "leak_single_feature")])
def test_leak_finding_names_feature(noise_sd, code):
    y = A + B + NOISE
    notes = collect_notes(y, leak=y + noise_sd * RNG.normal(size=300))
    assert_message(notes[0], code, names=["leak"])


def test_leak_check_ignores_dominant_or_only_feature():
    assert collect_notes(1e6 * A + B + NOISE) == []
    assert "!" not in str(sw.fit(A, A + 5))


def test_large_fit_detects_modified_source():
    x, y = make_regression_data(20_000)
    fit = sw.fit(x, y)
    x /= 2
    for attribute in "diagnostics", "train":
        with raises_error("data_changed", sw.DataError):
            getattr(fit, attribute)
    (text,) = find_messages(fit.notes, "rows_unavailable")
    assert_message(text.details["reason"], "data_changed")
    assert text in " ".join(str(fit).split())


def test_small_fit_is_unaffected_by_modified_source():
    x, y = make_regression_data()
    expected = sw.fit(x, y).train
    fit = sw.fit(x, y)
    x /= 2
    assert fit.train == expected


def test_intercept_only_model_has_diagnostics():
    fit = sw.fit({"x": range(9), "y": [1, 2, 1, 2, 1, 2, 1, 2, 90]}, formula="y ~ 1")
    assert fit.diagnostics.worst[0].number == 9
