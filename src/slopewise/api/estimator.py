"""A scikit-learn estimator: a thin wrapper around `slopewise.fit`."""

import sys
from abc import ABCMeta
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self, cast

import numpy as np

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_is_fitted
except ImportError:
    raise ImportError("slopewise.LinearRegression needs: pip install scikit-learn") from None

from numpy.typing import ArrayLike

from slopewise import compatibility
from slopewise.api.estimator_inputs import validate_features, validate_training_data
from slopewise.api.estimator_state import TargetState, compute_feature_factor, fit_arrays
from slopewise.api.results import Fit
from slopewise.api.type_aliases import TableLike
from slopewise.compatibility import parse_compatible_options
from slopewise.dataset.rows import StreamingDataset
from slopewise.errors import DataError, OptionError
from slopewise.i18n import N_, _, localize_method
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.least_squares import solve_by_qr
from slopewise.linalg.storage import wrap_array
from slopewise.options import (
    DEFAULTS,
    FitOptions,
    Language,
    LossName,
    ScaleMethod,
    Solver,
    Strength,
    resolve_locale,
)
from slopewise.pickling import STATE_KEY
from slopewise.thresholds import get_thresholds
lazy from slopewise.pickling.codec import dump_state, load_state
lazy from slopewise.pipeline import incremental

_BOOLEAN = (lambda value: isinstance(value, bool | np.bool_), N_("True or False"))
_PARAMETER_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "fit_intercept": _BOOLEAN,
    "copy_X": _BOOLEAN,
    "tol": (lambda value: isinstance(value, Real) and float(value) >= 0, N_("0 or more")),
    "n_jobs": (lambda value: isinstance(value, Integral | None), N_("an integer or None")),
}
"""The test and the description of the values of each parameter that is not an option of `fit`."""
_DEGENERATE_CODES = ("too_few_rows", "all_features_zero")
"""`fit` refuses these tables, for which scikit-learn gives the minimum-norm coefficients."""


def _supports_partial_fit(estimator: LinearRegression) -> bool:
    """Return True, or raise `AttributeError` with the option that rules out `partial_fit`."""
    with suppress(OptionError):  # the call itself will say what is wrong with an option
        states = estimator._get_states() if estimator._selects_strength else []
        options = estimator._build_incremental_options(*states[:1])
        if reason := compatibility.find_conflict(options, incremental=True):
            raise AttributeError(reason)
    return True


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A replacement for scikit-learn's `LinearRegression`, with the options of `slopewise.fit`.

    As in scikit-learn, linearly dependent columns get the minimum-norm coefficients, and a constant
    column gets zero. If `y` is a matrix, each fitted attribute of a target has an entry for each.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether to fit an intercept. If not, `intercept_` is 0.0.
    copy_X : bool, default True
        Accepted for scikit-learn. `X` is never overwritten, whatever the value.
    tol : float, default 1e-6
        Accepted for scikit-learn. The solution has full precision, whatever the value: a column is
        treated as dependent only if it is so to within its rounding.
    n_jobs : int, optional
        Accepted for scikit-learn. Large tables use every core that `OMP_NUM_THREADS` allows.
    positive : bool, default False
        Whether to constrain `coef_` to be non-negative. `X` must then be dense.
    solver, learning_rate, momentum, iterations, batch_size, epochs, init, scale, scale_target
        The training options of `slopewise.fit`.
    ridge, lasso, loss, quantile, seed, cv, lang
        As for `slopewise.fit`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of str
        Their names. It exists only if `X` was a frame whose columns are named by strings.

    Examples
    --------
    >>> from slopewise import LinearRegression
    >>> LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).predict([[10]]).round(6)
    array([21.])
    """

    __module__ = "slopewise"

    fit_intercept: bool = not DEFAULTS.no_intercept
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = DEFAULTS.positive
    solver: Solver = cast(Solver, DEFAULTS.solver)
    learning_rate: float | None = DEFAULTS.learning_rate
    momentum: float | None = DEFAULTS.momentum
    iterations: int | None = DEFAULTS.iterations
    batch_size: int | None = DEFAULTS.batch_size
    epochs: int | None = DEFAULTS.epochs
    init: ArrayLike | None = DEFAULTS.init
    scale: ScaleMethod = cast(ScaleMethod, DEFAULTS.scale)
    scale_target: bool = DEFAULTS.scale_target
    ridge: Strength = DEFAULTS.ridge
    lasso: Strength = DEFAULTS.lasso
    loss: LossName = cast(LossName, DEFAULTS.loss)
    quantile: float = DEFAULTS.quantile
    seed: int = DEFAULTS.seed
    cv: int | None = DEFAULTS.cv
    lang: Language | None = None

    # A fitted estimator has either `_get_fit`, which refers to the rows, or `_states`.
    # These have no annotations, which would make them parameters.
    _get_fit = cast(Any, None)
    _states = _loss_histories = cast(Any, ())

    def __post_init__(self) -> None:
        # `RANSACRegressor` and others test for that class. Inheriting from it would cost the import
        # of all its package, which any such test has made by the time that it clones the estimator.
        reference = getattr(sys.modules.get("sklearn.linear_model"), "LinearRegression", None)
        if isinstance(reference, ABCMeta):
            reference.register(LinearRegression)

    @property
    def _lang(self) -> str:
        return resolve_locale(self.lang)

    @localize_method
    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. NaN is an error.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. Several share one pass over `X`, and one factorisation.
        sample_weight : float or array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        LinearRegression
            This estimator.

        Examples
        --------
        >>> from slopewise import LinearRegression
        >>> LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).coef_.round(6)
        array([2.])
        """
        values = self._get_fit_options()
        X, y, weights = validate_training_data(self, X, y, sample_weight, reset=True)
        names = getattr(self, "feature_names_in_", None)
        values |= {"weights": weights, "names": None if names is None else names.tolist()}
        try:
            intercepts, slopes, get_fit = fit_arrays(X, y, values)
        except DataError as error:
            if error.code not in _DEGENERATE_CODES:
                raise
            if not compatibility.find_conflict(self._build_incremental_options(), incremental=True):
                return self._add_rows((), X, y, weights)
            if X.shape[0] > 1:
                raise
            raise DataError(
                "A fit needs at least 2 rows, but X has 1 sample. Add rows.", code="too_few_rows"
            ) from None
        self._get_fit, self._states, self._loss_histories = get_fit, (), ()
        return self._set_coefficients(intercepts, slopes, y)

    @available_if(_supports_partial_fit)  # type: ignore[untyped-decorator]
    @localize_method
    def partial_fit(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is that of one `fit` on all the rows so far; no descent is run.

        It exists for the squared-loss optimum. A strength of "cv" keeps the value that `fit` chose,
        so `fit` must come first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. NaN is an error.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. Several share one pass over `X`, and one factorisation.
        sample_weight : float or array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        LinearRegression
            This estimator.

        Examples
        --------
        >>> from slopewise import LinearRegression
        >>> model = LinearRegression().partial_fit([[1], [2]], [3, 5]).partial_fit([[3]], [9])
        >>> model.coef_.round(6)
        array([3.])
        """
        states = self._get_states()
        X, y, weights = validate_training_data(self, X, y, sample_weight, reset=not states)
        is_mergeable = all(isinstance(state.gram, GramStatistics) for state in states)
        if states and (len(states) != y.size // len(y) or not is_mergeable):
            raise DataError(
                "These rows cannot be added: the earlier fit is wide, or had other targets.",
                code="incompatible_partial_fit",
            )
        return self._add_rows(states, X, y, weights)

    @localize_method
    def predict(self, X: TableLike) -> FloatArray:
        """Predict each row of `X`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. NaN or infinity raises `DataError`.

        Returns
        -------
        numpy.ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, as float64.

        Examples
        --------
        >>> from slopewise import LinearRegression
        >>> LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).predict([[10]]).round(6)
        array([21.])
        """
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        X = validate_features(self, X)
        with np.errstate(invalid="ignore"):
            slopes = np.asarray(self.coef_).T
            products = wrap_array(X).matvec(slopes) if slopes.ndim == 1 else X @ slopes
            predictions: FloatArray = products + self.intercept_
        if not np.isfinite(predictions).all():
            raise DataError(
                "X contains NaN or infinity. Impute or drop those rows first.",
                code="nonfinite_values",
            )
        return predictions

    @property
    @localize_method
    def fit_(self) -> Any:
        """The whole `slopewise.Fit`, which leaves out dependent columns.

        In a pickled copy and after `partial_fit` it is a `slopewise.Model`, which holds no rows,
        with the `ridge`, `lasso` and `selection` of a `Fit`.
        """
        return self._unwrap_single_target(
            self._list_fits() or [state.build_model() for state in self._require_states()]
        )

    @property
    def loss_history_(self) -> Any:
        """J at the start and after each step, or None where no descent ran."""
        return self._unwrap_single_target(self._get_loss_histories())

    @property
    def ridge_(self) -> Any:
        """The ridge strength: the one that was given, or that "cv" chose."""
        return self._collect_values(lambda state: state.penalty.ridge)

    @property
    def lasso_(self) -> Any:
        """The lasso strength: the one that was given, or that "cv" chose."""
        return self._collect_values(lambda state: state.penalty.lasso)

    @property
    def standard_errors_(self) -> Any:
        """The standard error of each of `coef_`; NaN where it has none, as with a penalty."""
        return self._collect_values(lambda state: state.compute_standard_errors()[1:])

    @property
    def intercept_standard_error_(self) -> Any:
        """The standard error of `intercept_`; NaN where it has none."""
        return self._collect_values(lambda state: state.compute_standard_errors()[0])

    @property
    def singular_(self) -> FloatArray:
        """The singular values of the weighted `X`, which is centered if there is an intercept."""
        gram = self._compute_accurate_gram()
        return np.linalg.svdvals(compute_feature_factor(gram, self.fit_intercept))[: gram.count]

    @property
    def rank_(self) -> int:
        """The rank of that matrix. It depends on neither `tol` nor the columns' units."""
        gram = self._compute_accurate_gram()
        return min(
            len(solve_by_qr(gram, self.fit_intercept).retained), gram.count - self.fit_intercept
        )

    def __getstate__(self) -> dict[str, Any]:
        """Store the Gram statistics and the models, and never the rows that a `Fit` refers to."""
        state = dict(super().__getstate__())
        fitted_values = {}
        if "_is_multi_output" in state:
            for name in "_get_fit", "_states", "_loss_histories", "_target_count":
                state.pop(name, None)
            fitted_values = {
                "states": list(map(tuple, self._get_states())),
                "is_multi_output": state.pop("_is_multi_output"),
                "loss_histories": self._get_loss_histories(),
            }
        return state | {STATE_KEY: dump_state(fitted_values)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "no_intercept" in state:  # The pickle of an earlier release.
            state["fit_intercept"] = not state.pop("no_intercept")
        if fitted_values := STATE_KEY in state and load_state(state.pop(STATE_KEY)):
            states = fitted_values.get("states") or zip(fitted_values["grams"], strict=True)
            state["_states"] = [TargetState(*values) for values in states]
            state["_is_multi_output"] = fitted_values["is_multi_output"]
            state["_loss_histories"] = fitted_values["loss_histories"]
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.positive
        return tags

    @property
    def _selects_strength(self) -> bool:
        return "cv" in (self.ridge, self.lasso)

    def _get_fit_options(self) -> dict[str, Any]:
        """Return the parameters that were changed from their defaults, as options of `fit`."""
        options = {}
        for name, value in vars(self).items():
            if name not in self.__dataclass_fields__ or value is getattr(LinearRegression, name):
                continue
            if hasattr(DEFAULTS, name):
                options[name] = value
            elif name in _PARAMETER_RULES and not _PARAMETER_RULES[name][0](value):
                raise OptionError(
                    "{flag} must be {expected}, not {value}.",
                    code="invalid_option",
                    flag=f"`{name}`",
                    expected=_(_PARAMETER_RULES[name][1]),
                    value=repr(value),
                )
        if not self.fit_intercept:
            options["no_intercept"] = True
        if not isinstance(self.cv, Integral) and not self._selects_strength:
            options.pop("cv", None)  # scikit-learn hands its splits to any `cv`; none are needed
        return options

    def _build_incremental_options(self, state: TargetState | None = None) -> FitOptions:
        """Return the options, with each strength of "cv" that `state` has chosen as a number."""
        options = parse_compatible_options(self._get_fit_options())[0]
        if not (state and state.selection):
            return options
        chosen: dict[str, Any] = {
            name: getattr(state.penalty, name)
            for name in ("ridge", "lasso")
            if getattr(options, name) == "cv"
        }
        return replace(options, **chosen)

    def _add_rows(self, states: Any, X: Any, y: Any, weights: Any) -> Self:
        """Merge validated rows into the `states` of the earlier rows, if any, and solve again."""
        targets = y.reshape(len(y), -1).T
        names = list(getattr(self, "feature_names_in_", ()))
        names = names or [f"x{index + 1}" for index in range(X.shape[1])]
        predictors, new_states = [], []
        for index, target in enumerate(targets):
            state = states[index] if states else None
            name = f"y{index + 1}" if y.ndim == 2 else "y"
            while name in names:
                name += "′"
            options = self._build_incremental_options(state)
            gram = incremental.add_rows(state and state.gram, X, target, weights)
            log_weight_sum = incremental.add_log_weights(state and state.model, weights)
            predictor, model, term_indices = incremental.solve_from_gram(
                gram, options, [*names, name], log_weight_sum
            )
            selection = state.selection if state and self._selects_strength else None
            penalty = options.penalty_spec.to_penalty()
            predictors.append(predictor)
            new_states.append(TargetState(gram, model, term_indices, penalty, selection))
        self._get_fit, self._states, self._loss_histories = None, new_states, [None] * len(targets)
        intercepts = np.array([predictor.intercept for predictor in predictors])
        slopes = np.array([predictor.slopes for predictor in predictors])
        return self._set_coefficients(intercepts, slopes, y)

    def _set_coefficients(self, intercepts: FloatArray, slopes: FloatArray, y: Any) -> Self:
        self._is_multi_output, self._target_count = y.ndim == 2, len(slopes)
        self.coef_ = self._unwrap_single_target(slopes)
        self.intercept_ = self._unwrap_single_target(intercepts) if self.fit_intercept else 0.0
        return self

    def _list_fits(self) -> list[Fit]:
        """Return each target's `Fit`, or no fits if the estimator does not refer to its rows."""
        return list(map(self._get_fit, range(self._target_count))) if self._get_fit else []

    def _get_states(self) -> list[TargetState]:
        return list(self._states or map(TargetState.from_fit, self._list_fits()))

    def _require_states(self) -> list[TargetState]:
        """Return each target's state. Raise `NotFittedError`, an `AttributeError`, if unfitted."""
        check_is_fitted(self, "_is_multi_output")
        return self._get_states()

    def _collect_values(self, get_value: Callable[[TargetState], Any]) -> Any:
        """Return `get_value` of each target's state: as an array, or the only one."""
        states = self._require_states()
        if states[0].model is None:
            raise AttributeError(_("An earlier release did not store this. Fit the model again."))
        return self._unwrap_single_target(np.array(list(map(get_value, states))))

    def _compute_accurate_gram(self) -> GramStatistics:
        """Return the Gram statistics of `X`. Raise `AttributeError` if it is too wide for them."""
        fitted = self._get_fit and self._get_fit(0)
        gram = fitted._result.solution.full_gram if fitted else self._require_states()[0].gram
        if isinstance(gram, GramStatistics):
            return gram
        if not fitted or len(gram.low) > get_thresholds().max_gram_terms + 1:
            raise AttributeError(_("X is too wide for its singular values to be kept."))
        dataset: StreamingDataset = fitted._result.scan.dataset
        rough_gram = dataset.compute_fold_grams(AffineBasis(gram.stats.mean))[0]
        return dataset.compute_fold_grams(rough_gram.compute_principal_basis())[0]

    def _get_loss_histories(self) -> list[Any]:
        return self._loss_histories or [
            fit.history and fit.history.loss for fit in self._list_fits()
        ]

    def _unwrap_single_target(self, values: Any) -> Any:
        """Return `values`, which has an entry per target, or its only entry if `y` was a vector."""
        return values if self._is_multi_output else values[0]
