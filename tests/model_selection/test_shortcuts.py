"""Cross-validation from Gram statistics, compared with an explicit refit for each fold."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import make_regression_data

import slopewise as sw
from slopewise.dataset.split import Split
from slopewise.model_selection import cross_validation
from slopewise.pipeline import evaluation

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.ExtrapolationWarning")


def make_rare_level_frame(seed, rare_g_levels, rare_h_levels="", row_count=120):
    """Return a frame in which each character of `rare_*_levels` is the level of one random row."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(50, 3, row_count),
            "g": rng.choice(list("mnp"), row_count, p=[0.25, 0.5, 0.25]),
            "h": rng.choice(list("rs"), row_count),
            "w": rng.uniform(0.1, 5, row_count),
        }
    )
    for column, levels in ("g", rare_g_levels), ("h", rare_h_levels):
        frame.loc[rng.choice(row_count, len(levels), replace=False), column] = list(levels)
    effects = frame.g.map(ord) + 3 * frame.h.map(ord)
    return frame.assign(y=effects + frame.x * (frame.g == "n") + rng.normal(size=row_count))


def compute_refit_fold_rmse(frame, fold_count, **options):
    """Return each fold's RMSE by refitting, with unseen levels replaced by the most frequent."""
    folds = Split(0, fold_count=fold_count).assign_folds(0, len(frame))
    fold_rmse = []
    for fold in np.unique(folds):
        training, held_out = frame[folds != fold], frame[folds == fold].copy()
        for name in "gh":
            modal_level = training[name].value_counts().sort_index().idxmax()
            held_out[name] = held_out[name].where(held_out[name].isin(training[name]), modal_level)
        errors = sw.fit(training, **options).predict(held_out) - held_out.y
        weights = held_out.w if "weights" in options else None
        fold_rmse.append(np.average(errors**2, weights=weights) ** 0.5)
    return fold_rmse


@pytest.fixture
def fit_table_spy(monkeypatch):
    """Return a mock that records the calls of `fit_table`."""
    spy = mock.Mock(wraps=evaluation.fit_table)
    monkeypatch.setattr(evaluation, "fit_table", spy)
    return spy


@pytest.mark.slow
@pytest.mark.parametrize("rare_levels", [("a", ""), ("z", ""), ("abcxyz", "az")])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"ridge": 0.3},
        {"lasso": 0.2, "scale": "minmax"},
        {"formula": "y ~ 0 + x + g + h"},
        {"formula": "y ~ 0 + x + g + h", "ridge": 0.3},
        {"formula": "log(y) ~ poly(x, 2) + g + h"},
        {"formula": "y ~ g:x + h"},
    ],
    ids=str,
)
def test_cross_validation_needs_no_refit_for_single_row_levels(fit_table_spy, options, rare_levels):
    frame = make_rare_level_frame(1, *rare_levels)
    options = {"formula": "y ~ x + g + h", **options}
    cv = sw.fit(frame, cv=5, **options).cv
    assert fit_table_spy.call_count == 1
    assert cv.fold_rmse == approx(compute_refit_fold_rmse(frame, 5, **options), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"ridge": 0.01}], ids=str)
@pytest.mark.parametrize(("rare_levels", "outlier"), [("a", None), ("az", 1e10), ("", 1e10)])
def test_cross_validation_of_large_table_stays_accurate_with_rare_baseline_or_outlier(
    fit_table_spy, options, rare_levels, outlier
):
    frame = make_rare_level_frame(3, rare_levels, row_count=60_000)
    options = {"formula": "y ~ x + g + h", **options}
    if outlier:
        frame.loc[7, ["x", "y"]] = outlier
    cv = sw.fit(frame, cv=3, **options).cv
    assert fit_table_spy.call_count == 1
    assert cv.fold_rmse == approx(compute_refit_fold_rmse(frame, 3, **options), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [400, 3_000, 20_000])
@pytest.mark.parametrize("row_weight", [1, 1e6, 1e13])
@pytest.mark.parametrize("formula", ["y ~ x + g + h", "y ~ g + h"])
def test_cross_validation_detects_rare_baseline_at_any_scale(formula, row_count, row_weight):
    frame = make_rare_level_frame(4, "a", row_count=row_count)
    frame.loc[11, "w"] = row_weight
    options = {"formula": formula, "weights": "w"}
    expected = compute_refit_fold_rmse(frame, 3, **options)
    assert sw.fit(frame, cv=3, **options).cv.fold_rmse == approx(expected, rel=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("options", [{}, {"ridge": "cv"}, {"test_size": 0.2}, {"cv_groups": "g"}])
@pytest.mark.parametrize("formula", ["y ~ x * g + h", "y ~ g * h", "y ~ pair + g + x"])
def test_rank_deficient_folds_match_refit(monkeypatch, formula, options, seed):
    frame = make_rare_level_frame(seed, ["a", "aaz", "zz"][seed % 3], "t" if seed % 2 else "")
    frame["pair"] = frame.g.isin(["n", "p"]) * 1.0
    options = {"formula": formula, "cv": 4, **options}
    actual = sw.fit(frame, **options).cv
    # Force a refit of every fold: report one as deficient, and none as scored.
    monkeypatch.setattr(cross_validation, "find_rank_deficient_folds", lambda _: [0])
    monkeypatch.setattr(cross_validation, "compute_fold_residual_statistics", lambda *_: {})
    expected = sw.fit(frame, **options).cv
    assert actual.fold_rmse == approx(expected.fold_rmse, rel=1e-7)
    assert (actual.r2, actual.rows) == approx((expected.r2, expected.rows), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"scale": "minmax"}, {"scale": "none"}, {"no_intercept": True}, {"weighted": True}],
    ids=str,
)
@pytest.mark.parametrize("scenario", ["regular", "large_offset", "outlier", "sparse_column"])
def test_leave_one_out_selects_same_ridge_as_refit(options, scenario):
    rng, row_count = np.random.default_rng(2), 16
    x = rng.normal(size=(row_count, 4)) * [1, 5, 0.2, 1] + 3
    y = x @ [1, 0.1, 0, 0] + rng.normal(size=row_count)
    if scenario == "large_offset":
        x += 100 if "no_intercept" in options else 1e7
    elif scenario == "outlier":
        x[3, 0] = 1e4 if options.keys() & {"scale", "no_intercept"} else 1e9
    elif scenario == "sparse_column":  # constant once two rows are left out
        x[:, 3] = np.isin(np.arange(row_count), [2, 9])
    options = {**options, "ridge": "cv"}
    is_weighted = options.pop("weighted", False)
    weights = rng.uniform(0.1, 9, row_count) if is_weighted else np.ones(row_count)
    folds = Split(0, fold_count=row_count).assign_folds(0, row_count)
    expected_rmse = np.zeros(row_count)
    for index in range(row_count):
        mask = np.arange(row_count) != index
        refit = sw.fit(x[mask], y[mask], weights=weights[mask], cv=row_count - 1, **options)
        expected_rmse[folds[index]] = abs(refit.predict(x[[index]])[0] - y[index])
    cv = sw.fit(x, y, weights=weights, cv=row_count, **options).cv
    assert cv.fold_rmse == approx(expected_rmse, rel=1e-6)


@pytest.mark.parametrize(("row_count", "fold_count"), [(13, 9), (30, 7), (200, 3)])
@pytest.mark.parametrize("options", [{}, {"no_intercept": True}])
def test_stacked_ridge_selection_matches_loop(set_thresholds, options, row_count, fold_count):
    x, y = make_regression_data(row_count, 5, noise=20)
    stacked = sw.fit(x, y, ridge="cv", cv=fold_count, **options).cv
    set_thresholds(max_stacked_terms=0)
    looped = sw.fit(x, y, ridge="cv", cv=fold_count, **options).cv
    assert stacked.fold_rmse == approx(looped.fold_rmse, rel=1e-10)
