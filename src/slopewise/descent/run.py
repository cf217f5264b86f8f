"""Run the descent that the options ask for, and measure it against the optimum."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from typing import Any

import numpy as np

from slopewise.concurrency.threads import limit_blas_for_size
from slopewise.dataset.problem import TableSolution
from slopewise.dataset.rows import TableDataset
from slopewise.descent import convergence, learning_rates, rate_estimation
from slopewise.descent.convergence import (
    COEFFICIENT_TOLERANCE,
    STOCHASTIC_TOLERANCE,
    ConvergenceTest,
)
from slopewise.descent.loop import (
    Checkpoints,
    History,
    insert_checkpoints,
    iter_full_batch_steps,
    run_descent_loop,
)
from slopewise.descent.objective import Objective, QuadraticObjective, build_objective
from slopewise.descent.update_rules import UPDATE_RULES, Hyperparameters
from slopewise.errors import DataError, OptionError
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.scaling import Scaling
from slopewise.options import EPOCH_BATCH_SIZE, FitOptions
from slopewise.pickling import reduce_value
from slopewise.reprs import format_repr
from slopewise.text import format_count, format_list
lazy from slopewise.descent.detached_objective import DetachedObjective
lazy from slopewise.descent.minibatch import MinibatchRunner

MAX_DESCENT_ITERATIONS = 1_000_000
MAX_AUTO_ITERATIONS = 2_000
MAX_DESCENT_PASSES = 20_000
"""The limit where each iteration costs a pass over the rows."""
MAX_DESCENT_EPOCHS = 200_000
_MAX_MULTIPLICATIONS = 10**10
"""Descent with no `iterations` or `epochs` also stops after about this many multiplications."""
TARGET_EXCESS_LOSS = 1e-9
_MAX_EXTRA_ITERATIONS = 2_000


@dataclass(frozen=True)
class Descent:
    """One run of gradient descent. θ and the losses are in the scaled coordinates.

    Attributes
    ----------
    rule : str
        The update rule: "gd", "momentum", "nesterov" or "adam".
    iterations : int
        The number of steps that were taken.
    epochs, batch_size : int or None
        The passes over the rows, and the rows for each step. They are None without minibatches.
    learning_rate : float
        The learning rate, or its initial value if it decayed.
    stable_rate : float or None
        The learning rate above which descent diverges or, for minibatches, below which it cannot.
        It is None for Adam and for a nonsmooth loss.
    suggested_rate : float
        A fixed learning rate at which this rule and batch size converge, given enough steps.
    initial_loss, loss : float
        The loss before the first step, and after the last.
    theta : numpy.ndarray
        The final θ, with the intercept first.
    history : History
        θ and the loss along the way.
    converged : bool
        Whether the final θ is within tolerance of the optimum.
    distance : float
        The relative error of the coefficients.
    excess : float
        The relative excess of the final loss over the optimum's.
    steps_left : int or None
        The estimated number of further steps to convergence, or None if more would not help.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
    >>> fit.descent
    Descent(rule='gd', iterations=40, learning_rate=0.5, loss=0.0875, converged=True)
    """

    rule: str
    hyperparameters: Hyperparameters
    scaling: Scaling
    objective: Objective
    convergence_test: ConvergenceTest
    history: History
    """For minibatches it has an entry for each epoch, and `step` counts the batches."""
    has_diverged: bool
    stable_rate: float | None
    """The learning rate above which descent diverges or, for minibatches, below which it cannot.

    It is None for Adam and for a nonsmooth loss.
    """
    has_rate_decay: bool
    """Whether `learning_rate` is only the initial value, which a `PlateauScheduler` reduced."""
    loss_tolerance: float | None
    """The relative excess loss that counts as converged, or None if the coefficients are tested."""
    batch_size: int | None = None
    epochs: int | None = None
    is_variance_reduced: bool = False
    """Whether SVRG corrected the minibatch gradients, as it does with a tuned learning rate."""
    checkpoints: Checkpoints | None = None

    @cached_property
    def trajectory(self) -> History:
        """The history with any checkpoints from within epochs, for figures."""
        if self.checkpoints:
            with suppress(DataError):  # a pickled fit has no rows to compute their losses from
                return insert_checkpoints(
                    self.history,
                    self.checkpoints,
                    self.objective,
                    self.convergence_test.stats.count,
                )
        return self.history

    @property
    def iterations(self) -> int:
        return int(self.history.step[-1])

    @property
    def learning_rate(self) -> float:
        return self.hyperparameters.learning_rate

    @property
    def theta(self) -> FloatArray:
        theta: FloatArray = self.history.theta[-1]
        return theta

    @property
    def initial_loss(self) -> float:
        return float(self.history.loss[0])

    @property
    def loss(self) -> float:
        return float(self.history.loss[-1])

    @property
    def predictor(self) -> LinearPredictor:
        return self.scaling.to_predictor(self.theta)

    @cached_property
    def distance(self) -> float:
        """The relative error of the coefficients."""
        return float(self.convergence_test.compute_coefficient_error(self.theta))

    @cached_property
    def excess(self) -> float:
        """The relative excess of the final loss over the optimum's."""
        excess_loss = self.objective.compute_excess_loss(self.theta[None])[0]
        return float(self.convergence_test.compute_relative_excess(excess_loss))

    @property
    def converged(self) -> bool:
        """Whether the final θ is within tolerance of the optimum."""
        if self.has_diverged:
            return False
        if self.loss_tolerance is None:
            return self.distance <= COEFFICIENT_TOLERANCE
        return self.excess <= self.loss_tolerance

    @cached_property
    def steps_left(self) -> int | None:
        """The estimated number of further steps to convergence, or None if more would not help."""
        if self.converged:
            return 0
        if self.has_diverged or self.learning_rate >= (self.stable_rate or np.inf):
            return None
        objective, convergence_test = self.objective, self.convergence_test
        if self.loss_tolerance is not None:
            excess = convergence_test.compute_relative_excess(
                self.history.loss - objective.min_loss
            )
            return convergence.extrapolate_remaining_iterations(
                self.history, excess, self.loss_tolerance
            )
        is_linear_recurrence = self.rule == "gd" and objective.penalty.is_smooth
        if (
            is_linear_recurrence
            and isinstance(objective, QuadraticObjective)
            and not objective.requires_data_pass
        ):
            return convergence.compute_remaining_gd_iterations(
                objective, self.theta, self.learning_rate, convergence_test
            )
        extended_history = self._extend_history()
        errors = convergence_test.compute_coefficient_error(extended_history.theta)
        extra_steps = extended_history.step - self.iterations
        converged_mask = (errors <= COEFFICIENT_TOLERANCE) & (extra_steps > 0)
        if converged_mask.any():
            return int(extra_steps[converged_mask][0])
        remaining_steps = convergence.extrapolate_remaining_iterations(
            extended_history, errors, COEFFICIENT_TOLERANCE
        )
        return None if remaining_steps is None else int(extra_steps[-1]) + remaining_steps

    @cached_property
    def suggested_rate(self) -> float:
        """A fixed learning rate at which this rule and batch size converge, given enough steps."""
        initial_theta = self.history.theta[0]
        if not self.batch_size:
            return rate_estimation.estimate_full_batch_rate(
                self.rule, self.objective, initial_theta, self.convergence_test
            )
        return rate_estimation.estimate_minibatch_rate(
            self.rule,
            self.objective,
            initial_theta,
            row_count=self.convergence_test.stats.count,
            batch_size=self.batch_size,
            momentum=self.hyperparameters.momentum,
            stable_rate=self.stable_rate,
        )

    def _extend_history(self) -> History:
        """Return the history of a longer rerun if that is cheap, or else `history`.

        The early rate of convergence is a poor predictor of the later one.
        """
        extra_iterations = min(_MAX_EXTRA_ITERATIONS, 10**7 // len(self.theta) ** 2)
        if self.objective.requires_data_pass or self.iterations > extra_iterations:
            return self.history
        extended_history = convergence.run_until_converged(
            self.rule,
            self.objective,
            self.history.theta[0],
            self.hyperparameters,
            self.convergence_test,
            max_iterations=self.iterations + extra_iterations,
            max_check_interval=extra_iterations,
        )
        return extended_history if extended_history.step[-1] > self.iterations else self.history

    def detach(self) -> Descent:
        """Return this descent if it refers to no rows, or else a copy that does not."""
        if not self.objective.requires_data_pass:
            return self
        detached = replace(self, objective=DetachedObjective.from_objective(self.objective))
        vars(detached).update(
            excess=self.excess, steps_left=self.steps_left, suggested_rate=self.suggested_rate
        )
        return detached

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_value(self.detach())

    def __repr__(self) -> str:
        return format_repr(self, ("rule", "iterations", "learning_rate", "loss", "converged"))


def run_descent(
    solution: TableSolution,
    dataset: TableDataset,
    max_iterations: int = MAX_DESCENT_ITERATIONS,
    objective: Objective | None = None,
) -> Descent:
    """Run the descent that `solution.options` specifies. Divergence is recorded, not raised.

    `max_iterations` limits a full-batch descent whose options set no `iterations`. `objective` is
    built from `solution` and `dataset` unless it is passed.
    """
    with limit_blas_for_size(len(solution.design.terms)):
        objective = objective or build_objective(solution, solution.scaling, dataset)
        if solution.options.is_stochastic:
            return _run_minibatch_descent(solution, objective, dataset)
        return _run_full_batch_descent(solution, objective, max_iterations)


def _run_full_batch_descent(
    solution: TableSolution, objective: Objective, max_iterations: int
) -> Descent:
    """Run for the `iterations` option or, without it, to convergence or `max_iterations`."""
    options = solution.options
    initial_theta = build_initial_theta(solution)
    curvature = objective.curvature
    convergence_test = ConvergenceTest.from_solution(solution, objective)
    scheduler = _build_scheduler(solution, objective, window_size=4)
    hyperparameters = _get_user_hyperparameters(options)
    if hyperparameters is None:
        distance = objective.estimate_distance_to_optimum(initial_theta)
        hyperparameters = learning_rates.compute_full_batch_hyperparameters(
            options.update_rule, curvature, distance, options.momentum
        )

    target_excess = TARGET_EXCESS_LOSS
    is_singular = solution.is_minimum_norm or solution.is_singular
    loss_tolerance = 10 * TARGET_EXCESS_LOSS if is_singular else None
    if not solution.loss.is_smooth:  # its optimum need not be unique, and the iterates oscillate
        target_excess = STOCHASTIC_TOLERANCE / (100 if scheduler else 1)
        loss_tolerance = STOCHASTIC_TOLERANCE
    iteration_limit = options.iterations
    has_converged = None
    if iteration_limit is None:
        iteration_limit = _compute_iteration_limit(objective, solution.stats.count, max_iterations)
        is_loss_only = loss_tolerance is not None
        has_converged = partial(convergence_test.has_converged, target_excess, is_loss_only)

    rule = UPDATE_RULES[options.update_rule]
    iterates = iter_full_batch_steps(objective, initial_theta, rule, hyperparameters, scheduler)
    max_check_interval = 4 if objective.requires_data_pass else max(2**14 // len(initial_theta), 4)
    history, has_diverged = run_descent_loop(
        iterates, initial_theta, objective, iteration_limit, max_check_interval, has_converged
    )
    stable_rate = _compute_stable_rate(solution, curvature.max_eigenvalue, hyperparameters)
    has_loss_increased = history.loss[-1] > history.loss.min() * (1 + 1e-9)
    if has_loss_increased and _is_unstable(objective, hyperparameters, stable_rate):
        has_diverged = True
    return Descent(
        rule=options.update_rule,
        hyperparameters=hyperparameters,
        scaling=solution.scaling,
        objective=objective,
        convergence_test=convergence_test,
        history=history,
        has_diverged=has_diverged,
        stable_rate=stable_rate,
        has_rate_decay=bool(scheduler),
        loss_tolerance=loss_tolerance,
    )


def _compute_iteration_limit(objective: Objective, row_count: int, max_iterations: int) -> int:
    """Return `max_iterations`, reduced in proportion where a full-batch iteration is expensive."""
    parameter_count = len(objective.optimum)
    cost = parameter_count * (row_count if objective.requires_data_pass else parameter_count)
    fraction = min(max(_MAX_MULTIPLICATIONS / cost, 500) / MAX_DESCENT_ITERATIONS, 1)
    upper_bound = MAX_DESCENT_PASSES if objective.requires_data_pass else None
    return int(np.clip(fraction * max_iterations, 20, upper_bound))


def _run_minibatch_descent(
    solution: TableSolution, objective: Objective, dataset: TableDataset
) -> Descent:
    """Run for the `iterations` or `epochs` option or, without either, until the loss converges."""
    options, row_count = solution.options, solution.stats.count
    initial_theta = build_initial_theta(solution)
    convergence_test = ConvergenceTest.from_solution(solution, objective)
    scheduler = _build_scheduler(solution, objective, window_size=2)
    batch_size = min(options.batch_size or EPOCH_BATCH_SIZE, row_count)
    runner = MinibatchRunner(solution, dataset, objective, batch_size)
    hyperparameters = _get_user_hyperparameters(options)
    is_variance_reduced = hyperparameters is None
    if hyperparameters is None:
        distance = objective.estimate_distance_to_optimum(initial_theta)
        hyperparameters = runner.compute_hyperparameters(distance)

    epoch_cost = row_count * len(initial_theta)
    steps_per_epoch = ceil(row_count / batch_size)
    max_epochs = options.epochs
    if options.iterations is not None:
        max_epochs = ceil(options.iterations / steps_per_epoch)
    has_converged = None
    if max_epochs is None:
        if not is_variance_reduced:
            # At a fixed learning rate the gradient noise persists, so more epochs would not help.
            epoch_limit, target_excess = 1_000, STOCHASTIC_TOLERANCE
        elif scheduler:
            epoch_limit, target_excess = MAX_DESCENT_PASSES, STOCHASTIC_TOLERANCE / 100
        else:
            epoch_limit, target_excess = MAX_DESCENT_EPOCHS, STOCHASTIC_TOLERANCE / 1_000
        max_epochs = min(max(_MAX_MULTIPLICATIONS // 10 // epoch_cost, 20), epoch_limit)
        has_converged = partial(convergence_test.has_converged, target_excess, True)

    iterates = runner.iter_epochs(initial_theta, hyperparameters, is_variance_reduced, scheduler)
    max_check_interval = 1 + 10_000 // epoch_cost
    history, has_diverged = run_descent_loop(
        iterates, initial_theta, objective, max_epochs, max_check_interval, has_converged
    )
    epoch_count = int(history.step[-1])
    history = history._replace(step=(history.step * steps_per_epoch).clip(0, options.iterations))
    stable_rate = _compute_stable_rate(
        solution, objective.curvature.max_eigenvalue, hyperparameters, runner.excess_curvature_bound
    )
    # A smaller increase could be gradient noise.
    has_loss_increased = history.loss[-1] > 10 * objective.compute_loss_scale(initial_theta)
    if has_loss_increased and _is_unstable(objective, hyperparameters, stable_rate):
        has_diverged = True
    return Descent(
        rule=options.update_rule,
        hyperparameters=hyperparameters,
        scaling=solution.scaling,
        objective=objective,
        convergence_test=convergence_test,
        history=history,
        has_diverged=has_diverged,
        stable_rate=stable_rate,
        has_rate_decay=bool(scheduler),
        loss_tolerance=STOCHASTIC_TOLERANCE,
        batch_size=batch_size,
        epochs=epoch_count,
        is_variance_reduced=is_variance_reduced,
        checkpoints=runner.get_checkpoints(history),
    )


def _compute_stable_rate(
    solution: TableSolution,
    max_eigenvalue: float,
    hyperparameters: Hyperparameters,
    batch_curvature: float = 0.0,
) -> float | None:
    """Return the largest stable learning rate. A nonsmooth loss has none: its steps are bounded."""
    stable_rate = learning_rates.compute_max_stable_rate(
        solution.options.update_rule, max_eigenvalue, hyperparameters.momentum, batch_curvature
    )
    return stable_rate if solution.loss.is_smooth else None


def _is_unstable(
    objective: Objective, hyperparameters: Hyperparameters, stable_rate: float | None
) -> bool:
    """Return whether a loss that has increased will increase without bound."""
    exceeds_stable_rate = hyperparameters.learning_rate > (stable_rate or np.inf)
    return isinstance(objective, QuadraticObjective) and exceeds_stable_rate


def _build_scheduler(
    solution: TableSolution, objective: Objective, window_size: int
) -> learning_rates.PlateauScheduler | None:
    """Return a scheduler for a nonsmooth loss, unless the options fix the learning rate."""
    if solution.loss.is_smooth or solution.options.learning_rate:
        return None
    return learning_rates.PlateauScheduler(objective, window_size)


def _get_user_hyperparameters(options: FitOptions) -> Hyperparameters | None:
    """Return the hyperparameters that `options` set, or None if they set no learning rate."""
    if options.learning_rate is None:
        return None
    if options.momentum is None:
        return Hyperparameters(options.learning_rate)
    return Hyperparameters(options.learning_rate, options.momentum)


def build_initial_theta(solution: TableSolution) -> FloatArray:
    """Return the `init` option, or zeros. Raise `OptionError` if it cannot be a starting θ."""
    design, options = solution.design, solution.options
    parameter_count = len(design.terms) + design.intercept
    if options.init is None:
        return np.zeros(parameter_count)
    if len(options.init) != parameter_count:
        names = [_("the intercept"), *design.names] if design.intercept else list(design.names)
        raise OptionError(
            "--init has {value_count}, but needs {size:,}: one each for {names}.",
            code="init_length_mismatch",
            value_count=format_count(len(options.init), "value"),
            size=parameter_count,
            names=format_list(names, 8),
        )
    largest_value = max(options.init, key=abs)
    if abs(largest_value) > 1e50:
        raise OptionError(
            "--init values must be at most 1e50 in magnitude; got {value:g}. Use values closer "
            "to zero.",
            code="init_too_large",
            value=largest_value,
        )
    if options.positive and (lowest := min(options.init[design.intercept :], default=0)) < 0:
        raise OptionError(
            "With --positive, the slopes in --init must be non-negative; got {value:g}.",
            code="init_negative",
            value=lowest,
        )
    return np.array(options.init)
