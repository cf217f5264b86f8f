"""Findings, notes, verdicts and convergence warnings have stable codes, with values as details."""

import pickle

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import HOUSES_CSV, assert_message, find_messages, make_regression_data, raises_error

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")

ROW_COUNT = 300
INDEX = np.arange(ROW_COUNT)
RNG = np.random.default_rng(1)
A, B, C = RNG.uniform(1, 5, (3, ROW_COUNT))
NOISE, JITTER = RNG.normal(size=(2, ROW_COUNT))
Y = 10 + 2 * A - B + C + NOISE
GROUP = INDEX % 10
FIRST_TEST_INDEX = np.random.RandomState(0).permutation(ROW_COUNT)[0]


def build_table(**columns):
    """Return a table on which `y ~ a + b + c` has no findings, with `columns` added or replaced."""
    return pl.DataFrame({"a": A, "b": B, "c": C, "y": Y} | columns)


def build_random_table(row_count, column_count, noise):
    x, y = make_regression_data(row_count, column_count, noise=noise)
    return pl.DataFrame(x).with_columns(y=y)


def fit_table(table, options, lang="en"):
    """Fit the column y of `table`, and return the fit even if descent diverges."""
    try:
        return sw.fit(table, None if "formula" in options else "y", lang=lang, **options)
    except sw.DivergenceError as error:
        return error.fit


# code: (table, options, kind, some of the details)
FINDING_CASES = {
    "leak_copy": (
        build_table(copy=Y),
        {},
        "leak",
        {"target": "y", "names": ["copy"], "excluded_names": ["copy"]},
    ),
    "leak_exact": (
        build_table(y=A + B),
        {"formula": "y ~ a + b + c"},
        "leak",
        {"names": ["a", "b"], "remedy_code": "remove_from_formula"},
    ),
    "leak_sum": (build_table(y=(A + B).round(2)), {}, "leak", {"names": ["a", "b"]}),
    "leak_product": (build_table(y=(A * B).round(3)), {}, "leak", {"names": ["a", "b"]}),
    "leak_monotonic": (build_table(log_y=np.log(Y)), {}, "leak", {"names": ["log_y"]}),
    "leak_single_feature": (build_table(near=Y + JITTER / 100), {}, "leak", {"names": ["near"]}),
    "descent_diverged": (
        build_table(),
        {"features": "a", "learning_rate": 3},
        "diverged",
        {"learning_rate": 3, "stable_rate": approx(2), "remedy_code": "lower_learning_rate"},
    ),
    "loss_overflowed": (
        build_table(),
        {"learning_rate": 1e200},
        "diverged",
        {"learning_rate": 1e200, "iterations": 0},
    ),
    "descent_not_converged": (
        build_table(),
        {"learning_rate": 0.001, "iterations": 5},
        "not_converged",
        {"iterations": 5, "distance": approx(1, abs=0.01), "remedy_code": "raise_learning_rate"},
    ),
    "sentinel_value": (
        build_table(c=np.where(INDEX % 30, C, -999)),
        {},
        "missing_code",
        {"name": "c", "value": -999},
    ),
    "many_rows_dropped": (
        build_table(c=np.where(INDEX % 3, C, np.nan)),
        {},
        "rows_dropped",
        {"dropped_count": 100, "row_count": 300, "names": ["c"], "strategy": "mean"},
    ),
    "constant_target": (build_table(y=0 * Y + 1), {}, "no_better_than_mean", {"target": "y"}),
    "penalty_too_strong": (
        build_table(),
        {"lasso": 1e9},
        "no_better_than_mean",
        {"penalty": "lasso", "remedy_code": "cross_validate_penalty"},
    ),
    "intercept_needed": (
        build_table(y=Y + 100),
        {"no_intercept": True},
        "no_better_than_mean",
        {"target": "y", "remedy_code": "add_intercept"},
    ),
    "held_out_r2_not_positive": (
        build_table(y=NOISE),
        {"cv": 5},
        "no_better_than_mean",
        {"r2": approx(-0.05, abs=0.05)},
    ),
    "f_test_not_significant": (
        build_table(y=NOISE),
        {},
        "no_better_than_mean",
        {"target": "y", "remedy_code": "add_features"},
    ),
    "within_f_test_not_significant": (
        build_table(y=NOISE + GROUP, group=GROUP),
        {"absorb": "group"},
        "no_better_than_mean",
        {},
    ),
    "underdetermined_fit": (
        build_random_table(12, 20, noise=1),
        {},
        "overfit",
        {"coefficient_count": 21, "row_count": 12, "remedy_code": "add_rows_or_use_ridge"},
    ),
    "saturated_fit": (
        build_table().head(4),
        {},
        "overfit",
        {"row_count": 4, "remedy_code": "add_rows"},
    ),
    "held_out_r2_drop": (build_random_table(40, 28, noise=25), {"cv": 5}, "overfit", {}),
    "few_rows_per_coefficient": (
        build_random_table(40, 28, noise=25),
        {},
        "overfit",
        {"coefficient_count": 29, "row_count": 40},
    ),
    "clustered_errors_undefined": (
        build_table(group=GROUP % 2),
        {"formula": "y ~ C(group)", "cluster": "group"},
        "few_clusters",
        {"remedy_code": "add_clusters"},
    ),
    "clustered_errors_unreliable": (
        build_table(group=GROUP),
        {"cluster": "group"},
        "few_clusters",
        {"cluster_count": 10},
    ),
    "autocorrelated_residuals": (
        build_table(y=Y + 3 * (JITTER + np.roll(JITTER, 1))),
        {},
        "serial_correlation",
        {"correlation": approx(0.5, abs=0.1), "remedy_code": "use_hac_errors"},
    ),
    "nonstationary_residuals": (
        build_table(y=Y + 5 * JITTER.cumsum()),
        {},
        "serial_correlation",
        {"correlation": approx(0.95, abs=0.05), "remedy_code": "fit_differences"},
    ),
    "outlying_row": (
        build_table(y=Y + 10 * (INDEX == 7)),
        {},
        "outlier",
        {"row_number": 8, "studentized_residual": approx(10, abs=3)},
    ),
    "influential_row": (
        build_table(a=A + 20 * (INDEX == 7)),
        {},
        "outlier",
        {"row_number": 8, "remedy_code": "use_huber_loss"},
    ),
    "curvature_in_term": (
        build_table(y=Y + 2 * (A - 3) ** 2),
        {},
        "curvature",
        {"name": "a", "degree": 2},
    ),
    "curvature_in_prediction": (
        build_table(y=np.exp(0.4 * (A + B + C) + 0.05 * NOISE)),
        {},
        "curvature",
        {"formula": "log(y) ~ a + b + c", "remedy_code": "log_transform"},
    ),
    "heteroscedasticity_affects_inference": (
        build_table(y=Y + NOISE * A**2),
        {},
        "unequal_variance",
        {"name": "a", "remedy_code": "use_robust_errors"},
    ),
    "heteroscedasticity_affects_predictions": (
        build_table(y=Y + NOISE * A**2),
        {"ridge": 0.001},
        "unequal_variance",
        {"name": "a"},
    ),
    "high_variance_inflation": (
        build_table(near_a=A + JITTER / 10),
        {},
        "collinearity",
        {"terms": approx({"a": 140, "near_a": 140}, rel=0.3)},
    ),
}
TWO_WAY_TABLE = build_table(group=GROUP, subgroup=RNG.integers(0, 7, ROW_COUNT) * 2 + GROUP % 2)
# code: (table, options, some of the details)
NOTE_CASES = {
    "columns_excluded": (
        build_table(one=0 * A + 1, id=INDEX),
        {},
        {"column_names": ["id", "one"], "names": ["id"], "remedy_codes": ["select_features"]},
    ),
    "terms_absorbed": (
        build_table(group=GROUP, size=np.sqrt(GROUP)),
        {"absorb": "group"},
        {"names": ["size"], "columns": ["group"]},
    ),
    "dependent_term": (
        build_table(d=3 + 2 * A - B),
        {},
        {"name": "d", "constant": approx(3), "coefficients": approx({"a": 2, "b": -1})},
    ),
    "dependent_term_within_effects": (
        build_table(group=GROUP, d=A + GROUP),
        {"absorb": "group"},
        {"name": "d", "others": ["a"]},
    ),
    "nearly_constant_term": (build_table(d=1 + 2e-16 * (INDEX % 2)), {}, {"name": "d"}),
    "more_dependent_terms": (
        build_table(**{f"d{factor}": factor * A for factor in range(2, 9)}),
        {},
        {"names": ["d7", "d8"]},
    ),
    "singleton_rows": (
        build_table(group=np.where(INDEX < 2, INDEX + 10, GROUP)),
        {"absorb": "group"},
        {"rows": 2},
    ),
    "disconnected_levels": (
        TWO_WAY_TABLE,
        {"absorb": ["group", "subgroup"]},
        {"component_count": 2},
    ),
    "absorption_accuracy": (
        TWO_WAY_TABLE,
        {"absorb": ["group", "subgroup"]},
        {"tolerance": approx(0, abs=1e-9)},
    ),
    "test_rows_omitted": (
        build_table(
            kind=np.where(INDEX == FIRST_TEST_INDEX, "rare", np.where(INDEX % 2, "p", "q"))
        ),
        {"test_size": 0.25},
        {"rows": 1},
    ),
    "exact_fit": (build_table(y=2 * A + 3 * B - 4 * C), {}, {"target": "y"}),
    "fold_column_absorbed": (
        build_table(group=GROUP),
        {"absorb": "group", "cv": 5, "cv_groups": "group"},
        {"name": "group"},
    ),
    "uncentered_r2": (build_table(), {"no_intercept": True}, {}),
    "target_transformed": (
        build_table(),
        {"formula": "log(y) ~ a + b + c"},
        {"response": "log(y)", "target": "y"},
    ),
}
# code: (table, options, some of the details)
VERDICT_CASES = {
    "solved_without_descent": (build_table(), {"solver": "exact"}, {"method": "direct"}),
    "optimum_with_converged_descent": (build_table(), {}, {"distance": approx(0, abs=1e-6)}),
    "optimum_with_approximate_descent": (build_table(), {"loss": "quantile"}, {"tolerance": 1e-3}),
    "optimum_with_partial_descent": (build_table(near_a=A + JITTER / 1e5), {}, {}),
    "descent_converged": (build_table(), {"solver": "gd"}, {"distance": approx(0, abs=1e-6)}),
    "descent_within_tolerance": (
        build_table(),
        {"learning_rate": 0.5, "iterations": 15},
        {"iterations": 15},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("lang", ["en", "zh"])
@pytest.mark.parametrize("code", FINDING_CASES)
def test_finding_has_code_and_details(code, lang):
    table, options, kind, details = FINDING_CASES[code]
    fit = fit_table(table, options, lang)
    (text,) = (finding.text for finding in fit.assessment.findings if finding.kind == kind)
    assert_message(text, code, **details)
    assert_message(pickle.loads(pickle.dumps(text)), code, **details)
    assert all(note.code for note in fit.notes)


def test_unchecked_finding_has_code_for_wide_table(set_thresholds):
    set_thresholds(max_gram_terms=1)
    (finding,) = sw.fit(build_table(), "y", ridge=0.001).assessment.findings
    assert (finding.kind, finding.text.code) == ("unchecked", "too_wide_to_check")


@pytest.mark.parametrize("lang", ["en", "zh"])
@pytest.mark.parametrize("code", NOTE_CASES)
def test_note_has_code_and_details(code, lang):
    table, options, details = NOTE_CASES[code]
    notes = fit_table(table, options, lang).notes
    assert all(note.code for note in notes)
    (note,) = find_messages(notes, code)
    assert_message(note, code, **details)


@pytest.mark.parametrize("code", VERDICT_CASES)
def test_verdict_has_code_and_details(code):
    table, options, details = VERDICT_CASES[code]
    assert_message(fit_table(table, options).verdict, code, **details)


def test_descent_warning_has_code_and_details():
    with pytest.warns(sw.ConvergenceWarning) as record:
        fit = sw.fit(HOUSES_CSV, "price", batch_size=16, epochs=2, learning_rate=0.001)
    (warning,) = record
    assert_message(
        warning.message.args[0],
        "descent_not_converged",
        epochs=2,
        iterations=fit.descent.iterations,
        suggested_rate=fit.descent.suggested_rate,
    )


def test_solver_warning_and_finding_have_code_and_details(set_thresholds):
    set_thresholds(max_irls_passes=1)
    with pytest.warns(sw.ConvergenceWarning) as record:
        fit = sw.fit(build_table(y=np.exp(Y / 3)), "y", loss="huber")
    (warning,) = record
    finding = fit.assessment.findings[0]
    assert finding.kind == "not_converged"
    for message in warning.message.args[0], finding.text, fit.verdict:
        assert_message(message, "solver_not_converged", optimality=fit.optimality)


def test_divergence_error_has_details():
    with raises_error("descent_diverged", learning_rate=3, stable_rate=approx(2)):
        sw.fit(build_table(), "y", features="a", learning_rate=3)
