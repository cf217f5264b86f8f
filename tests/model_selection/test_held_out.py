"""Test splits, cross-validation and model comparison, compared with explicit refits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics
from sklearn.model_selection import train_test_split
from support import (
    HOUSES_CSV,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.dataset.split import Split, group_rows_by_fold


@pytest.mark.slow
@given(st.integers(12, 90), st.floats(0.1, 0.5), st.integers(0, 2**32 - 1))
def test_split_of_usable_rows_matches_scikit_learn(row_count, test_size, seed):
    x, y = make_regression_data(row_count, 2)
    x_with_missing = np.insert(x, [0, 5], np.nan, axis=0)
    fit = sw.fit(x_with_missing, np.insert(y, [0, 5], 1.0), test_size=test_size, seed=seed)
    x_train, x_test, y_train, y_test = train_test_split(
        x, y, test_size=test_size, random_state=seed
    )
    parameters = solve_reference_least_squares(x_train, y_train)
    assert get_intercept_and_coefficients(fit) == approx(parameters)
    for scores, features, actual in (fit.train, x_train, y_train), (fit.test, x_test, y_test):
        predicted = parameters[0] + features @ parameters[1:]
        mae = metrics.mean_absolute_error(actual, predicted)
        r2 = metrics.r2_score(actual, predicted)
        rmse = metrics.root_mean_squared_error(actual, predicted)
        assert scores == approx((len(actual), r2, rmse, mae, 100 - 100 * mae / np.ptp(y_train)))


@pytest.mark.slow
@pytest.mark.parametrize("max_shuffled_rows", [10, 10**6])
def test_split_is_independent_of_batch_size_and_input_type(set_thresholds, max_shuffled_rows):
    set_thresholds(max_shuffled_rows=max_shuffled_rows)
    x, y = make_regression_data(3_000)
    x[::17, 1] = np.nan
    unbatched = sw.fit(pd.DataFrame(x), y, test_size=0.3, cv=7, seed=4)
    set_thresholds(array_batch_cells=(100, 100))
    batched = sw.fit(x, y, test_size=0.3, cv=7, seed=4)
    assert batched.test == approx(unbatched.test, rel=1e-11)
    assert batched.cv.fold_rmse == approx(unbatched.cv.fold_rmse, rel=1e-11)
    assert unbatched.test.rows == approx(0.3 * 2_823, rel=0.1)


@given(st.integers(2, 12), st.integers(0, 999), st.integers(0, 50))
def test_folds_are_balanced_and_depend_only_on_row_index(fold_count, seed, start):
    split = Split(seed, fold_count=fold_count)
    folds = split.assign_folds(0, 100)
    assert np.ptp(np.bincount(folds)) <= 1
    assert (split.assign_folds(start, 9) == folds[start : start + 9]).all()
    row_indices = np.concatenate(list(group_rows_by_fold(folds).values()))
    assert sorted(row_indices) == list(range(100))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::slopewise.ExtrapolationWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"formula": "log(price) ~ log(area) + district"},
        {"degree": 3},
        {"ridge": 0.5, "scale": "minmax"},
        {"lasso": 900},
        {"loss": "huber"},
        {"missing": "mean"},
    ],
)
def test_cross_validation_equals_refitting_without_each_fold(options):
    houses = pd.read_csv(HOUSES_CSV)
    if "missing" in options:
        houses.loc[::7, "area"] = np.nan
    folds, predictions = Split(3, fold_count=4).assign_folds(0, 200), np.zeros(200)
    for is_held_out in (folds == fold for fold in range(4)):
        refit = sw.fit(houses[~is_held_out], **options)
        predictions[is_held_out] = refit.predict(houses[is_held_out])
    cv = sw.fit(houses, cv=4, seed=3, **options).cv
    assert cv.rmse == approx(metrics.root_mean_squared_error(houses.price, predictions))
    assert cv.r2 == approx(metrics.r2_score(houses.price, predictions))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"no_intercept": True}, {"ridge": 1e-9}, {"missing": "mean"}]
)
@pytest.mark.parametrize("rare_level", ["a", "z"])
def test_cross_validation_replaces_unseen_level_with_most_frequent(options, rare_level):
    x, y = make_regression_data(100, 1)
    levels = np.where(np.arange(100) % 3, "p", "q")
    table = pd.DataFrame({"x": x[:, 0], "g": levels, "y": y + 1000 + 100 * (levels == "q")})
    table.loc[1, "g"] = rare_level
    folds, errors = Split(0, fold_count=5).assign_folds(0, 100), np.zeros(100)
    for is_held_out in (folds == fold for fold in range(5)):
        held_out = table[is_held_out].replace(rare_level, "p")
        errors[is_held_out] = sw.fit(table[~is_held_out]).predict(held_out) - held_out.y
    assert sw.fit(table, cv=5, **options).cv.rmse == approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"ridge": "cv", "missing": "mean"}])
def test_cross_validation_excludes_test_rows(options):
    x, y = make_regression_data(50)
    training = np.sort(train_test_split(np.arange(50), test_size=0.2, random_state=0)[0])
    expected = sw.fit(x[training], y[training], cv=8, **options).cv
    assert sw.fit(x, y, cv=8, test_size=0.2, **options).cv.fold_rmse == approx(expected.fold_rmse)


def test_leave_one_out_matches_press_residuals():
    x, y = make_regression_data(25)
    fit = sw.fit(x, y, cv=25)
    press_residuals = (y - fit.predict(x)) / (1 - fit.influence()["leverage"].to_numpy())
    assert fit.cv.rmse == approx(np.sqrt(np.mean(press_residuals**2)))


def test_cross_validation_stays_accurate_on_near_exact_fit():
    x, y = make_regression_data(30_000, noise=1e-8)
    assert sw.fit(x, y, cv=5).cv.rmse == approx(1e-8, rel=0.02, abs=0)


def test_compare_scores_every_formula_on_the_same_rows():
    houses = pd.read_csv(HOUSES_CSV)
    houses["rare"] = houses.age.where(houses.index % 5 == 0)
    ranked = sw.compare(houses, "price ~ area + rare", "price ~ area", "log(price) ~ log(area)")
    assert [fit.rows_used for fit in ranked] == [40] * 3
    expected_rmse = sw.fit(houses.dropna(), formula="price ~ area", cv=5).cv.rmse
    assert approx(expected_rmse) in [fit.cv.rmse for fit in ranked]
    assert [fit.cv.rmse for fit in ranked] == sorted(fit.cv.rmse for fit in ranked)
    with raises_error("different_targets", sw.OptionError, names=["price", "age"]):
        sw.compare(houses, "price ~ area", "age ~ area")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::slopewise.ExtrapolationWarning")
@pytest.mark.parametrize("options", [{}, {"ridge": 1e-3}, {"lasso": 1e-3}, {"no_intercept": True}])
@pytest.mark.parametrize("fold_count", [20, 4])
@pytest.mark.parametrize(
    "outlier_index", [(0, 0), (7, 1), (3, slice(None))], ids=["x1", "x2", "row"]
)
def test_cross_validation_stays_accurate_with_outlier(options, fold_count, outlier_index):
    rng = np.random.default_rng(0)
    x = rng.normal(20, 3, (20, 2))
    y = x @ [0.25, 1] + rng.normal(size=20)
    x[outlier_index] = 9_999_999_999
    folds = Split(0, fold_count=fold_count).assign_folds(0, 20)
    expected_rmse = []
    for is_held_out in (folds == fold for fold in range(fold_count)):
        refit = sw.fit(x[~is_held_out], y[~is_held_out], **options)
        errors = refit.predict(x[is_held_out]) - y[is_held_out]
        expected_rmse.append(np.sqrt(np.mean(errors**2)))
    assert max(expected_rmse) > 1e8
    assert sw.fit(x, y, cv=fold_count, **options).cv.fold_rmse == approx(expected_rmse, rel=1e-5)


def test_penalty_selection_stays_accurate_with_outlier():
    x, y = make_regression_data(30, 1)
    x[0] = 9_999_999_999
    path = sw.fit(x, y, ridge="cv").selection
    folds = Split(0, fold_count=5).assign_folds(0, 30)
    is_held_out = folds == folds[0]
    refit = sw.fit(x[~is_held_out], y[~is_held_out], ridge=path.strengths[50])
    errors = refit.intercept + x[is_held_out, 0] * refit.coefficients["x1"] - y[is_held_out]
    assert path.fold_rmse[folds[0], 50] == approx(np.sqrt(np.mean(errors**2)))
