"""The scikit-learn estimator, `LinearRegression`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import (
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.pickling import STATE_KEY
from slopewise.pickling.codec import dump_state

X, Y = make_regression_data()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"ridge": 0.01}, {"positive": True}])
def test_estimator_passes_scikit_learn_checks(options):
    outcomes = check_estimator(sw.LinearRegression(**options), on_fail=None)
    assert len(outcomes) > 50
    failures = {
        outcome["check_name"]: outcome["exception"]
        for outcome in outcomes
        if outcome["status"] == "failed"
    }
    assert failures == {}


def test_estimator_works_in_pipeline_grid_search():
    pipeline = make_pipeline(StandardScaler(), sw.LinearRegression())
    search = GridSearchCV(pipeline, {"linearregression__ridge": [50.0, 0.0]}).fit(X, Y)
    assert search.best_params_ == {"linearregression__ridge": 0.0}
    assert search.predict(X) == approx(sw.fit(X, Y).predict(X))


def test_multi_target_fit_sets_coefficients_names_and_history():
    frame = pd.DataFrame(X, columns=["y", "weights", "c"]).assign(constant=1)
    model = sw.LinearRegression().fit(frame, np.column_stack([Y, -Y]), np.ones(200))
    expected = np.append(solve_reference_least_squares(X, Y), 0)
    assert np.column_stack([model.intercept_, model.coef_]) == approx(
        np.array([expected, -expected])
    )
    assert list(model.feature_names_in_) == list(frame)
    assert model.loss_history_[1][0] == approx(np.mean(Y**2) / 2)


@pytest.mark.parametrize(
    "options", [{}, {"lasso": 0.1}, {"fit_intercept": False}, {"positive": True}]
)
@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
def test_partial_fit_matches_single_fit(options, first_method):
    x = X + np.array([1.7e9, 0, 0])
    weights = np.arange(200) % 4
    x[:, 2] = np.where(np.arange(200) < 50, 1, x[:, 2])
    model = getattr(sw.LinearRegression(**options), first_method)(x[:20], Y[:20], weights[:20])
    for rows in np.split(np.arange(20, 200), [1, 2, 90]):
        model.partial_fit(x[rows], Y[rows], weights[rows])
    options = {name.removeprefix("fit_"): value for name, value in options.items()}
    fit = sw.fit(x, Y, weights=weights, **options)
    expected = get_intercept_and_coefficients(fit)
    assert [model.intercept_, *model.coef_] == approx(expected, rel=1e-10)
    for name in "standard_errors", "rows_used", "adjusted_r2", "aic":
        assert getattr(model.fit_, name) == (
            getattr(fit, name) and approx(getattr(fit, name), 1e-9)
        )


def test_descent_solver_has_no_partial_fit():
    assert not hasattr(sw.LinearRegression(solver="adam"), "partial_fit")


def test_pickled_estimator_excludes_training_rows():
    model = sw.LinearRegression().fit(*make_regression_data(50_000))
    pickled = pickle.dumps(model)
    assert len(pickled) < 10_000
    assert (pickle.loads(pickled).loss_history_ == model.loss_history_).all()


def test_partial_fit_rejects_nonfinite_value():
    x = X.copy()
    x[17, 1] = np.nan
    with raises_error("nonfinite_values", sw.DataError, column="x2", index=17):
        sw.LinearRegression().partial_fit(x, Y)


def test_partial_fit_rejects_negative_weight():
    weights = np.where(np.arange(200) == 17, -2.0, 1.0)
    with raises_error("negative_weight", sw.DataError, weight=-2.0, index=17):
        sw.LinearRegression().partial_fit(X, Y, weights)


def make_degenerate_table(name):
    """Return features that are rank-deficient in the way that `name` says, and a target."""
    x = {
        "full rank": X,
        "duplicate column": X[:, [0, 1, 1]],
        "constant column": np.column_stack([X, np.full(200, 2.0)]),
        "zeros": np.zeros((200, 2)),
        "one row": X[:1],
        "few rows": X[:2],
        "wide": np.random.default_rng(0).normal(size=(20, 300)),
    }[name]
    return x, Y[: len(x)]


@pytest.mark.slow
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("target_count", [0, 1, 3])
@pytest.mark.parametrize(
    "name",
    ["full rank", "duplicate column", "constant column", "zeros", "one row", "few rows", "wide"],
)
def test_fitted_attributes_match_scikit_learn(name, target_count, fit_intercept):
    x, y = make_degenerate_table(name)
    y = y[:, None] ** np.arange(1, target_count + 1) if target_count else y
    weights = 1.0 + np.arange(len(x)) % 3 if len(x) > 1 else None
    actual, expected = (
        module.LinearRegression(fit_intercept=fit_intercept).fit(x, y, weights)
        for module in (sw, linear_model)
    )
    for attribute in "coef_", "intercept_", "singular_", "rank_", "n_features_in_":
        value, expected_value = getattr(actual, attribute), getattr(expected, attribute)
        assert np.shape(value) == np.shape(expected_value), attribute
        assert value == approx(expected_value, rel=1e-7, abs=1e-8), attribute
    assert actual.predict(x) == approx(expected.predict(x))


def test_estimator_takes_every_scikit_learn_parameter_with_its_default():
    assert linear_model.LinearRegression().get_params().items() <= (
        sw.LinearRegression().get_params().items()
    )
    x = X.copy()
    model = sw.LinearRegression(copy_X=False, n_jobs=-1, tol=1e-3).fit(x, Y)
    assert (x == X).all()
    assert model.coef_ == approx(solve_reference_least_squares(X, Y)[1:])


@pytest.mark.parametrize(
    "parameters", [{"fit_intercept": "no"}, {"copy_X": 1}, {"tol": -1}, {"n_jobs": 0.5}]
)
def test_invalid_parameter_is_rejected_by_fit(parameters):
    with raises_error("invalid_option", sw.OptionError, flag=f"`{next(iter(parameters))}`"):
        sw.LinearRegression(**parameters).fit(X, Y)


def test_positive_estimator_matches_scikit_learn_and_needs_dense_features():
    y = np.column_stack([Y, -Y, X[:, 0] - X[:, 1]])
    expected = linear_model.LinearRegression(positive=True).fit(X, y)
    assert sw.LinearRegression(positive=True).fit(X, y).coef_ == approx(expected.coef_)
    with pytest.raises(TypeError):
        sw.LinearRegression(positive=True).fit(sparse.csr_array(X), Y)


def test_ransac_treats_the_estimator_as_linear_regression():
    actual, expected = (
        linear_model.RANSACRegressor(module.LinearRegression(), random_state=0).fit(X, Y)
        for module in (sw, linear_model)
    )
    assert actual.predict(X) == approx(expected.predict(X))


@pytest.mark.parametrize("library", [pd, pl])
def test_frame_columns_are_checked_as_in_scikit_learn(library):
    frame = library.DataFrame({"a": X[:, 0], "b": X[:, 1].astype(int)})
    model = sw.LinearRegression().fit(frame, library.Series(Y))
    expected = linear_model.LinearRegression().fit(frame, Y)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert model.predict(frame) == approx(expected.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a"]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X[:, :2])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, np.sin(Y)])], ids=["vector", "matrix"])
def test_pickled_estimator_keeps_standard_errors(y):
    model = pickle.loads(pickle.dumps(sw.LinearRegression().fit(X, y)))
    expected = [sm.OLS(column, sm.add_constant(X)).fit().bse for column in y.reshape(200, -1).T]
    errors = np.column_stack(
        [model.intercept_standard_error_, np.atleast_2d(model.standard_errors_)]
    )
    assert errors == approx(np.array(expected))
    last_model = model.fit_[-1] if y.ndim == 2 else model.fit_
    assert list(last_model.standard_errors.values()) == approx(expected[-1][1:])


def test_standard_errors_are_nan_where_coefficients_have_none():
    constant, duplicate = (make_degenerate_table(f"{n} column") for n in ("constant", "duplicate"))
    assert np.isnan(sw.LinearRegression().fit(*constant).standard_errors_).tolist() == [0, 0, 0, 1]
    assert np.isnan(sw.LinearRegression().fit(*duplicate).standard_errors_).all()
    assert np.isnan(sw.LinearRegression(ridge=1).fit(X, Y).standard_errors_).all()
    assert not hasattr(sw.LinearRegression(), "standard_errors_")


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_chosen_strength_survives_pickling_and_partial_fit(name):
    assert not hasattr(sw.LinearRegression(**{name: "cv"}), "partial_fit")
    strength = getattr(sw.fit(X[:99], Y[:99], **{name: "cv"}), name)
    model = pickle.loads(pickle.dumps(sw.LinearRegression(**{name: "cv"}).fit(X[:99], Y[:99])))
    assert getattr(model, f"{name}_") == getattr(model.fit_, name) == strength
    model.partial_fit(X[99:150], Y[99:150]).partial_fit(X[150:], Y[150:])
    assert getattr(model, f"{name}_") == getattr(model.fit_, name) == strength
    expected = get_intercept_and_coefficients(sw.fit(X, Y, **{name: strength}))
    assert [model.intercept_, *model.coef_] == approx(expected)


@pytest.mark.slow
def test_estimators_from_worker_processes_keep_their_strengths():
    scores = cross_validate(
        sw.LinearRegression(ridge="cv"), X, Y, cv=2, n_jobs=2, return_estimator=True
    )
    expected = [sw.fit(X[rows], Y[rows], ridge="cv").ridge for rows in (np.s_[100:], np.s_[:100])]
    assert [model.fit_.ridge for model in scores["estimator"]] == approx(expected)


def test_state_with_no_intercept_becomes_fit_intercept():
    fitted = sw.LinearRegression(fit_intercept=False).fit(X[:99], Y[:99])
    values = {"grams": [fitted._get_states()[0].gram], "is_multi_output": False}
    state = fitted.__getstate__() | {"no_intercept": True}
    state[STATE_KEY] = dump_state(values | {"loss_histories": [None]})
    for name in "fit_intercept", "copy_X", "tol", "n_jobs", "positive":
        del state[name]
    model = sw.LinearRegression.__new__(sw.LinearRegression)
    model.__setstate__(state)
    assert clone(model).get_params() == fitted.get_params()
    assert model.fit_ is None
    assert not hasattr(model, "standard_errors_")
    assert model.partial_fit(X[99:], Y[99:]).coef_ == approx(np.linalg.lstsq(X, Y)[0])


@pytest.mark.parametrize("row_count", [200, 20_000])
def test_partial_fit_after_several_targets_keeps_dependent_columns_exact(row_count):
    x, y = make_regression_data(row_count)
    x, y = np.column_stack([x, x[:, 0] - x[:, 1]]), np.column_stack([y, np.sin(y)])
    model = sw.LinearRegression().fit(x[50:], y[50:]).partial_fit(x[:50], y[:50])
    expected = linear_model.LinearRegression().fit(x, y)
    assert model.coef_ == approx(expected.coef_, rel=1e-8)
    assert model.rank_ == 3


@pytest.mark.parametrize("options", [{}, {"ridge": 1}])
@pytest.mark.parametrize("target_count", [0, 2])
@pytest.mark.parametrize("is_in_target", [False, True])
def test_fit_rejects_a_missing_value(options, target_count, is_in_target):
    x, y = X.copy(), np.tile(Y[:, None], target_count) if target_count else Y.copy()
    (y if is_in_target else x).flat[-1] = np.nan
    with raises_error("missing_values", sw.DataError):
        sw.LinearRegression(**options).fit(x, y)
