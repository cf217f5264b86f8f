"""Each pair of options either matches an independent oracle, or raises a conflict error."""

from dataclasses import fields
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import sparse
from scipy.optimize import brentq, lsq_linear
from scipy.stats import norm
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.model_selection import TimeSeriesSplit, train_test_split
from support import (
    compute_pinball_loss,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    solve_reference_quantile_program,
)

import slopewise as sw
from slopewise.compatibility import CONFLICTS
from slopewise.dataset.split import Split
from slopewise.options import CHOICES, FitOptions

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")

ROW_COUNT = 90
ABSORBED_LEVEL_COUNT = 4
HUBER_EPSILON = 1.35
LEVELS = [0.0, 1.0, 2.236]  # with even spacing, the median fit would have many optima
_SQUARED_ONLY = {
    f"lacks={name}"
    for name in ("requested_covariance", "strength_selection", "fixed_effects", "constraint")
}
MISSING_CAPABILITIES = {
    "squared": {"lacks=quantile"},
    "huber": _SQUARED_ONLY | {"lacks=wide", "lacks=covariance", "lacks=quantile"},
    "quantile": _SQUARED_ONLY | {"lacks=wide", "lacks=penalty"},
}
# Each key lists the traits of its options, as `CONFLICTS` spells them.
CASES = {
    "features": {"features": ["a", "k"]},
    "formula": {"formula": "y ~ a + b + k"},
    "degree": {"degree": 2},
    "no_intercept": {"no_intercept": True},
    "categorical": {"categorical": "k"},
    "baseline categorical": {"baseline": "k=1", "categorical": "k"},
    "absorb": {"absorb": "f"},
    "weights": {"weights": "w"},
    "missing=mean": {"missing": "mean"},
    "missing=fill": {"missing": "fill"},
    "missing=error": {"missing": "error"},
    **{f"solver={name}": {"solver": name} for name in CHOICES["solver"][1:]},
    "learning_rate": {"learning_rate": 0.01},
    "momentum": {"momentum": 0.5},
    "iterations": {"iterations": 300},
    "batch_size": {"batch_size": 30},
    "epochs": {"epochs": 100},
    "init": {"init": "placeholder"},  # replaced by a value for each parameter
    "scale=minmax": {"scale": "minmax"},
    "scale=none": {"scale": "none"},
    "scale_target": {"scale_target": True},
    "ridge": {"ridge": 0.05},
    "lasso": {"lasso": 0.02},
    "ridge strength=cv": {"ridge": "cv"},
    "lasso strength=cv": {"lasso": "cv"},
    "positive": {"positive": True},
    "loss=huber": {"loss": "huber"},
    "loss=quantile": {"loss": "quantile"},
    "quantile": {"quantile": 0.8},
    "test_size": {"test_size": 0.2},
    "seed": {"seed": 5},
    "cv=2": {"cv": 2},
    "cv=3": {"cv": 3},
    "test": {"test": "placeholder"},  # replaced by the training rows
    "cv_groups": {"cv_groups": "t", "cv": 3},
    "cv_time": {"cv_time": "t", "cv": 3},
    **{f"errors errors={name}": {"errors": name} for name in ("hc0", "hc1", "hc2", "hac")},
    "robust errors=hc3": {"errors": "hc3"},
    "lags": {"lags": 2},
    "anova": {"anova": True},
    "hypothesis": {"hypothesis": "a = 1"},
    "robust": {"robust": True},
    "cluster": {"cluster": "g"},
    "diagnostics": {"diagnostics": True},
    "marginal_effects": {"marginal_effects": True},
    "sparse": {},
    "wide": {},
}
PAIRS = [pair for pair in combinations(CASES, 2) if not CASES[pair[0]].keys() & CASES[pair[1]]]
PAIRS += [("cv_groups", "cv_time")]


def test_cases_cover_all_options_and_choices():
    covered = {(name, str(value)) for case in CASES.values() for name, value in case.items()}
    uncovered_names = {field.name for field in fields(FitOptions)} - {name for name, _ in covered}
    assert uncovered_names == {"target", "scheduler", "predict"}  # these have their own tests
    for name in CHOICES.keys() - {"figure_format", "unseen", "retransform", "to"}:
        default = getattr(FitOptions(), name)
        assert {(name, choice) for choice in CHOICES[name] if choice != default} <= covered


def make_frame(options):
    """Return the features a, b and k, the target y, and the other columns that `options` name."""
    rng = np.random.default_rng(3)
    x, _y = make_regression_data(ROW_COUNT, 2)
    a, b = ((x - x.mean(axis=0)) / x.std(axis=0) + 0.3).T
    frame = pd.DataFrame({"a": a, "b": b, "k": rng.choice(LEVELS, ROW_COUNT)})
    frame["y"] = 2 + a - 2 * b + frame.k + rng.standard_t(4, ROW_COUNT)
    index = np.arange(ROW_COUNT)
    if "weights" in options:
        frame["w"] = rng.uniform(0.5, 2, ROW_COUNT)
    if "absorb" in options:
        frame["f"] = index % ABSORBED_LEVEL_COUNT
        frame[["a", "y"]] += frame[["f"]].to_numpy() / 2
    if "cluster" in options:
        frame["g"] = index % 11
    if options.keys() & {"cv_groups", "cv_time"}:
        frame["t"] = index % 3 if "cv_groups" in options else index
    if options.get("missing") in ("mean", "fill"):
        frame.loc[::13, "a"] = np.nan
    return frame


class Oracle:
    """A reference fit of `frame`, by other libraries, on an independently built design matrix.

    "Coefficients" are in the data's units, and start with the intercept if there is one.
    """

    def __init__(self, frame, options):
        self.frame = frame
        self.options = options
        self.has_intercept = "no_intercept" not in options
        self.weights = frame.w.to_numpy() if "w" in frame else np.ones(len(frame))
        self.tau = options.get("quantile", 0.5)
        self.x = self.build_design_matrix(frame)
        self.y = frame.y.to_numpy()

        values = np.column_stack([self.x[:, self.has_intercept :], self.y])
        mean = np.average(values, axis=0, weights=self.weights)
        minimum, value_range = values.min(axis=0), np.ptp(values, axis=0)
        self.level_offsets = np.zeros((ABSORBED_LEVEL_COUNT, len(mean)))
        """Each absorbed level's mean minus the overall mean, for the terms and the target."""
        if "f" in frame and self.has_intercept:
            for level in range(ABSORBED_LEVEL_COUNT):
                mask = frame.f.to_numpy() == level
                level_mean = np.average(values[mask], axis=0, weights=self.weights[mask])
                self.level_offsets[level] = level_mean - mean
            values = values - self.level_offsets[frame.f]
            self.x[:, 1:] = values[:, :-1]
            self.y = values[:, -1]

        sd = np.average((values - mean) ** 2, axis=0, weights=self.weights) ** 0.5
        shifts, divisors = {
            None: (mean, sd),
            "minmax": (minimum, value_range),
            "none": (np.zeros(len(sd)), np.ones(len(sd))),
        }[options.get("scale")]
        if not self.has_intercept:
            shifts = np.zeros(len(sd))
        self.x_shifts, self.x_divisors = shifts[:-1], divisors[:-1]
        self.y_shift = shifts[-1] if "scale_target" in options else 0
        self.y_divisor = divisors[-1] if "scale_target" in options else 1

    def build_design_matrix(self, frame):
        """Return the terms of `frame`, with missing values replaced by the training means."""
        frame = frame.fillna(self.frame.mean())
        columns = [np.ones(len(frame))] if self.has_intercept else []
        levels = [1.0, 0.0, LEVELS[2]] if "baseline" in self.options else LEVELS
        degree = self.options.get("degree", 1)
        for name in self.options.get("features", "abk"):
            if name == self.options.get("categorical"):
                columns += [frame[name] == level for level in levels[self.has_intercept :]]
            else:
                columns += [frame[name] ** exponent for exponent in range(1, degree + 1)]
        return np.column_stack(columns).astype(float)

    def solve_least_squares(self, ridge, lasso, weights):
        """Return the coefficients of the penalized least-squares fit with these `weights`."""
        is_positive = "positive" in self.options
        root_weights = np.sqrt(weights)
        x, y = self.x * root_weights[:, None], self.y * root_weights
        if is_positive and not lasso:
            ridge_rows = np.diag(np.append([0] * self.has_intercept, self.x_divisors))
            x = np.vstack([x, (ridge * weights.sum()) ** 0.5 * ridge_rows])
            y = np.append(y, np.zeros(len(ridge_rows)))
            lower_bounds = np.where(np.arange(x.shape[1]) < self.has_intercept, -np.inf, 0)
            return lsq_linear(x, y, (lower_bounds, np.inf), method="bvls", tol=1e-14).x
        if not ridge + lasso:
            return np.linalg.lstsq(x, y)[0]
        if lasso:
            # scikit-learn normalizes `weights`, but the penalty is relative to the original ones.
            weight_ratio = self.weights.sum() / weights.sum()
            model = ElasticNet(
                alpha=weight_ratio * (ridge + lasso),
                l1_ratio=lasso / (ridge + lasso),
                fit_intercept=self.has_intercept,
                positive=is_positive,
                tol=1e-13,
                max_iter=10**6,
            )
        else:
            model = Ridge(ridge * self.weights.sum(), fit_intercept=self.has_intercept)
        scaled_x = self.x[:, self.has_intercept :] / self.x_divisors
        model.fit(scaled_x, self.y / self.y_divisor, weights)
        coefficients = np.append(model.intercept_, model.coef_ / self.x_divisors) * self.y_divisor
        return coefficients if self.has_intercept else coefficients[1:]

    def solve_optimum(self, ridge, lasso):
        """Return the optimal coefficients. For the Huber loss, also set `huber_threshold`."""
        loss = self.options.get("loss")
        if loss == "quantile":
            return solve_reference_quantile_program(self.x, self.y, self.tau, self.weights)
        coefficients = self.solve_least_squares(ridge, lasso, self.weights)
        while loss == "huber":  # reweighted least squares, solving for the scale in each iteration
            magnitudes = np.abs(self.y - self.x @ coefficients)
            scale = brentq(self.evaluate_scale_equation, 1e-3, 1e3, (magnitudes,))
            self.huber_threshold = threshold = HUBER_EPSILON * scale
            weights = self.weights * threshold / np.maximum(magnitudes, threshold)
            previous = coefficients
            coefficients = self.solve_least_squares(ridge, lasso, weights)
            if np.abs(coefficients - previous).max() < 1e-9:
                break
        return coefficients

    def evaluate_scale_equation(self, scale, magnitudes):
        """Return a value that is zero at Huber's `scale` for residuals of these `magnitudes`."""
        clipped = np.minimum(magnitudes / scale, HUBER_EPSILON)
        return np.average(clipped**2, weights=self.weights) - 1

    def compute_loss(self, coefficients, ridge, lasso):
        """Return the objective J at `coefficients`, in the scaled units that descent uses."""
        residuals = (self.y - self.x @ coefficients) / self.y_divisor
        loss = self.options.get("loss")
        if loss == "quantile":
            return compute_pinball_loss(residuals, self.tau, self.weights)
        threshold = self.huber_threshold / self.y_divisor if loss == "huber" else np.inf
        clipped = np.minimum(abs(residuals), threshold)
        mean_loss = np.average(clipped * (abs(residuals) - clipped / 2), weights=self.weights)
        slopes = coefficients[self.has_intercept :] * self.x_divisors / self.y_divisor
        return mean_loss + ridge / 2 * slopes @ slopes + lasso * np.abs(slopes).sum()

    def convert_theta(self, theta):
        """Return the coefficients that correspond to descent's scaled parameters `theta`."""
        slopes = theta[self.has_intercept :] * self.y_divisor / self.x_divisors
        if not self.has_intercept:
            return slopes
        intercept = theta[0] * self.y_divisor + self.y_shift - self.x_shifts @ slopes
        return np.append(intercept, slopes)

    def compute_standard_errors(self, coefficients):
        """Return the standard errors of the kind that the options request."""
        if self.options.get("loss") == "quantile":
            return self.compute_quantile_standard_errors(coefficients)
        kind = "HC3" if "robust" in self.options else self.options.get("errors", "nonrobust")
        arguments = {"cov_type": kind}
        if kind == "hac":
            arguments["cov_kwds"] = {"maxlags": self.options.get("lags", 3), "use_correction": True}
        if "cluster" in self.options:
            arguments = {"cov_type": "cluster", "cov_kwds": {"groups": self.frame.g.to_numpy()}}
        result = sm.WLS(self.y, self.x, self.weights).fit(**arguments)
        absorbed_dof = ABSORBED_LEVEL_COUNT - 1 if "f" in self.frame and kind != "hc0" else 0
        return result.bse * (result.df_resid / (result.df_resid - absorbed_dof)) ** 0.5

    def compute_quantile_standard_errors(self, coefficients):
        """Return the errors by Powell's kernel sandwich, with Hall and Sheather's bandwidth."""
        x = self.x * self.weights[:, None]
        residuals = (self.y - self.x @ coefficients) * self.weights
        tau, z = self.tau, norm.ppf(self.tau)
        bandwidth_cubed = norm.ppf(0.975) ** 2 * 1.5 * norm.pdf(z) ** 2 / (2 * z * z + 1) / len(x)
        bandwidth = bandwidth_cubed ** (1 / 3)
        scale = min(residuals.std(ddof=1), np.ptp(np.quantile(residuals, [0.25, 0.75])) / 1.34)
        kernel_sd = scale * (norm.ppf(tau + bandwidth) - norm.ppf(tau - bandwidth))
        bread = np.linalg.inv(x.T * norm.pdf(residuals, 0, kernel_sd) @ x)
        return np.sqrt(tau * (1 - tau) * np.diag(bread @ x.T @ x @ bread))

    def sum_squared_errors(self, coefficients, frame):
        """Return the weighted sum of the squared errors on `frame`, and the sum of the weights."""
        weights = frame.w if "w" in frame else np.ones(len(frame))
        effects = 0
        if "f" in frame:
            effects = self.level_offsets[frame.f] @ np.append(-coefficients[1:], 1)
        errors = frame.y - self.build_design_matrix(frame) @ coefficients - effects
        return np.array([weights @ errors**2, weights.sum()])


def fit_frame(frame, options, is_sparse):
    """Fit `frame` with `options`, passing its features as a sparse matrix if `is_sparse`."""
    if "test" in options:
        options = options | {"test": frame}
    if not is_sparse:
        return sw.fit(frame, target=None if "formula" in options else "y", **options)
    vectors = {
        name: frame[options[name]].to_numpy()
        for name in options.keys() & {"weights", "cluster", "cv_groups", "cv_time"}
    }
    x = sparse.csr_array(frame[["a", "b", "k"]].to_numpy())
    return sw.fit(x, frame.y.to_numpy(), names=["a", "b", "k"], **options | vectors)


def collect_traits(case_names, options):
    """Return the traits that `case_names` list, and those that the defaults and the loss add."""
    traits = {trait for name in case_names for trait in name.split()}
    if "loss" not in options:
        traits.add("loss=squared")
    if "errors" not in options:
        traits.add("errors=classical")
    return traits | MISSING_CAPABILITIES[options.get("loss", "squared")]


@pytest.mark.slow
@pytest.mark.parametrize(("first_case", "second_case"), PAIRS)
def test_option_pair_matches_oracle_or_conflicts(set_thresholds, first_case, second_case):
    options = CASES[first_case] | CASES[second_case]
    traits = collect_traits([first_case, second_case], options)
    frame, seed = make_frame(options), options.get("seed", 0)
    train_frame = frame
    test_frame = frame if "test" in options else None
    if "test_size" in options:
        train_frame, test_frame = train_test_split(frame, test_size=0.2, random_state=seed)
        train_frame = train_frame.sort_index()
    oracle = Oracle(train_frame, options)
    if "init" in options:
        options["init"] = [0.5] * oracle.x.shape[1]
    if "wide" in traits:
        set_thresholds(max_gram_terms=1)

    for conflict in CONFLICTS:
        if traits & set(conflict.left.split()) and traits & set(conflict.right.split()):
            with raises_error("conflicting_options") as raised:
                fit_frame(frame, options, "sparse" in traits)
            assert set(raised.value.details["traits"]) <= traits, conflict
            return

    fit = fit_frame(frame, options, "sparse" in traits)
    coefficients = get_intercept_and_coefficients(fit)
    if not oracle.has_intercept:
        coefficients = coefficients[1:]
    strengths = fit.ridge, fit.lasso
    for name, strength in zip(("ridge", "lasso"), strengths, strict=True):
        assert strength > 0 if options.get(name) == "cv" else strength == options.get(name, 0)
    optimum = oracle.solve_optimum(*strengths)
    if FitOptions(**options).requests_descent:
        assert_descent_matches(fit.descent, oracle, coefficients, optimum, strengths)
    elif options.get("loss") == "quantile":
        min_loss = oracle.compute_loss(optimum, 0, 0)
        assert oracle.compute_loss(coefficients, 0, 0) == approx(min_loss, rel=1e-11)
    else:
        assert coefficients == approx(optimum, rel=1e-6, abs=1e-7)

    supports_errors = not (any(strengths) or traits & {"loss=huber", "wide", "positive"})
    is_optimal = np.allclose(coefficients, optimum, rtol=1e-8, atol=0)
    if supports_errors and (fit.standard_errors or is_optimal):
        assert_inference_matches(fit, oracle, coefficients, optimum)
    else:
        assert fit.standard_errors is None
    if test_frame is not None:
        squared_error, weight = oracle.sum_squared_errors(coefficients, test_frame)
        assert fit.test.rmse**2 == approx(squared_error / weight)
    if "cv" in options and "strength=cv" not in traits:  # nested selection has its own test
        expected_mse = compute_cross_validated_mse(train_frame, options, strengths)
        assert fit.cv.rmse**2 == approx(expected_mse, rel=1e-6)
    if "marginal_effects" in options and not traits & {"degree", "sparse"}:
        effects = fit.marginal_effects("a")
        assert effects["estimate"].to_list() == approx([fit.coefficients["a"]], rel=1e-6)
    assert fit.gradient_check and str(fit)
    assert all(message.code for message in (fit.verdict, *fit.notes))


def assert_descent_matches(descent, oracle, coefficients, optimum, strengths):
    """Assert that `descent` minimized the oracle's loss, and reports its convergence correctly."""
    options = oracle.options
    initial_theta = np.array(options.get("init", np.zeros(len(coefficients))))
    initial_loss = oracle.compute_loss(oracle.convert_theta(initial_theta), *strengths)
    final_loss = oracle.compute_loss(coefficients, *strengths)
    min_loss = oracle.compute_loss(optimum, *strengths)
    assert coefficients == approx(oracle.convert_theta(descent.theta))
    assert (descent.initial_loss, descent.loss) == approx((initial_loss, final_loss))
    assert min_loss * (1 - 1e-8) <= final_loss < descent.initial_loss
    assert descent.converged or options.keys() & {"learning_rate", "iterations", "epochs"}
    if descent.converged:
        assert final_loss == approx(min_loss, rel=1.001e-3 if descent.loss_tolerance else 1e-7)


def assert_inference_matches(fit, oracle, coefficients, optimum):
    """Assert that the standard errors of `fit`, and its F tests of `a`, are the oracle's.

    A descent that ends close enough has the standard errors of the `optimum`.
    """
    standard_errors = oracle.compute_standard_errors(optimum)
    assert fit.table()["standard_error"].to_numpy() == approx(standard_errors, rel=1e-4)
    slope_index = int(oracle.has_intercept)
    slope, standard_error = coefficients[slope_index], standard_errors[slope_index]
    if "anova" in oracle.options:
        expected = (slope / standard_error) ** 2
        assert fit.to_dict()["anova"][0]["f_statistic"] == approx(expected, 1e-3)
    if "hypothesis" in oracle.options:
        expected = ((slope - 1) / standard_error) ** 2
        assert fit.to_dict()["hypothesis"]["f_statistic"] == approx(expected, 1e-3)


def compute_cross_validated_mse(frame, options, strengths):
    """Return the oracle's mean squared error over the folds that `options` define."""
    fold_count = options["cv"]
    if "cv_time" in options:
        masks = [
            (frame.t.isin(train_indices), frame.t.isin(test_indices))
            for train_indices, test_indices in TimeSeriesSplit(3).split(frame)
        ]
    else:
        split = Split(options.get("seed", 0), fold_count=fold_count)
        folds = frame.t if "cv_groups" in options else split.assign_folds(0, len(frame))
        masks = [(folds != fold, folds == fold) for fold in range(fold_count)]
    totals = np.zeros(2)
    for train_mask, test_mask in masks:
        oracle = Oracle(frame[train_mask], options)
        totals += oracle.sum_squared_errors(oracle.solve_optimum(*strengths), frame[test_mask])
    squared_error, weight = totals
    return squared_error / weight


def test_minibatch_fit_with_more_terms_than_rows_is_unaffected_by_cv():
    x, y = make_regression_data(150, 300)
    options = {"ridge": 1, "batch_size": 8, "epochs": 2}
    assert get_intercept_and_coefficients(sw.fit(x, y, **options)) == approx(
        get_intercept_and_coefficients(sw.fit(x, y, cv=5, **options))
    )
