"""The user's objective under each scaling, and the short descents of the comparison figures."""

from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.descent.objective import QuadraticObjective, build_objective
from slopewise.descent.run import Descent, build_initial_theta, run_descent
from slopewise.descent.small_minibatch import run_in_memory_sgd
from slopewise.linalg.arrays import FloatArray
from slopewise.losses.squared import SquaredLoss
from slopewise.options import DESCENT_SOLVERS
from slopewise.solvers.penalized import NormalEquations

EXPERIMENT_ITERATIONS = 50
MAX_EXPERIMENT_TERMS = 1_000
"""With more terms, computing the curvature under each scaling would take seconds."""

type RatePreset = Literal["slow", "stochastic", "tuned", "oscillating", "divergent"]
"""A preset other than "tuned" applies only to an update rule that has a stable rate."""

_BATCH_SIZES = (16, 1)


class ExperimentConfig(NamedTuple):
    """The settings of one experiment: a learning rate, a scaling and an update rule."""

    rate_preset: RatePreset
    scale: str
    rule: str
    batch_size: int = 0
    """The number of rows in a step of plain SGD, or 0 for full-batch descent."""


class DescentExperiments:
    """Runs and caches experiments: `get_descent(config)` returns the `Descent` of one.

    Full-batch experiments use the Gram statistics and minibatch ones use `sample`, so their cost
    does not depend on the row count.
    """

    def __init__(self, solution: TableSolution, sample: TableBlock | None = None) -> None:
        self._squared_loss_solution = _to_squared_loss_solution(solution)
        self._sample = None if solution.minimum or not solution.penalty.is_smooth else sample
        self.get_descent = cache(self._run_experiment)
        # Experiments under one scaling share an objective, and so one eigendecomposition.
        self._get_scaled_problem = cache(self._build_scaled_problem)

    @staticmethod
    def supports_solution(solution: TableSolution) -> bool:
        """Return whether `solution` has a Gram matrix, a unique optimum and few enough terms."""
        has_unique_optimum = not (
            solution.is_wide or solution.is_minimum_norm or solution.is_singular
        )
        return has_unique_optimum and len(solution.design.terms) <= MAX_EXPERIMENT_TERMS

    @property
    def rules(self) -> tuple[str, ...]:
        """The update rules that support the solution's penalty."""
        return DESCENT_SOLVERS if self._squared_loss_solution.penalty.is_smooth else ("gd",)

    @property
    def supports_minibatches(self) -> bool:
        """Whether there are rows whose gradients average to the objective's."""
        return self._sample is not None

    @property
    def batch_sizes(self) -> list[int]:
        """The batch sizes for which the sample has at least two batches."""
        row_count = len(self._sample.y) if self._sample else 0
        return [batch_size for batch_size in _BATCH_SIZES if 2 * batch_size <= row_count]

    def get_objective(self, scale: str) -> QuadraticObjective:
        """Return the objective under the scaling method `scale`."""
        return self._get_scaled_problem(scale)[1]

    def get_solution(self, scale: str) -> TableSolution:
        """Return the squared-loss solution under `scale`, whose `init` is the fit's predictor."""
        return self._get_scaled_problem(scale)[0]

    def get_initial_theta(self, scale: str) -> FloatArray:
        """Return the θ under `scale` that predicts what the fit's initial θ does."""
        return build_initial_theta(self.get_solution(scale))

    def get_loss_unit(self, scale: str) -> float:
        """Return the factor that converts a loss under `scale` to one under the fit's scaling."""
        y_divisor = self.get_solution(scale).scaling.y_divisor
        return float(y_divisor / self._squared_loss_solution.scaling.y_divisor) ** 2

    def _run_experiment(self, config: ExperimentConfig) -> Descent:
        """Run up to `EXPERIMENT_ITERATIONS` steps with the settings in `config`."""
        solution, objective = self._get_scaled_problem(config.scale)
        if config.batch_size and self._sample:
            full_batch_descent = self.get_descent(config._replace(batch_size=0))
            return run_in_memory_sgd(
                full_batch_descent,
                self._sample,
                config.batch_size,
                EXPERIMENT_ITERATIONS,
                solution.options.seed,
            )
        learning_rate = momentum = None
        if config.rate_preset != "tuned":
            tuned_descent = self.get_descent(config._replace(rate_preset="tuned"))
            learning_rate = _compute_preset_learning_rate(config.rate_preset, tuned_descent)
            momentum = tuned_descent.hyperparameters.momentum
        options = replace(
            solution.options,
            solver=config.rule,
            learning_rate=learning_rate,
            momentum=momentum,
            iterations=EXPERIMENT_ITERATIONS,
            batch_size=None,
            epochs=None,
        )
        solution = replace(solution, options=options)
        return run_descent(solution, solution.dataset, objective=objective)

    def _build_scaled_problem(self, scale: str) -> tuple[TableSolution, QuadraticObjective]:
        """Return the solution and its objective under the scaling method `scale`."""
        solution = _rescale_solution(self._squared_loss_solution, scale)
        objective = build_objective(solution, solution.scaling, solution.dataset)
        assert isinstance(objective, QuadraticObjective)
        return solution, objective


def _compute_preset_learning_rate(preset: RatePreset, tuned_descent: Descent) -> float:
    """Return the learning rate of `preset`, from the tuned or stable rate of `tuned_descent`."""
    objective = tuned_descent.objective
    assert tuned_descent.stable_rate and isinstance(objective, QuadraticObjective)
    if preset == "stochastic":  # A step on a typical row at most halves its residual.
        return 0.5 * min(tuned_descent.learning_rate, 1 / float(np.trace(objective.hessian)))
    # "oscillating" must converge more slowly than "tuned", which ill-conditioning makes slow too.
    # So its oscillation along the direction of highest curvature decays half as fast as the tuned
    # rate's error along that of lowest curvature.
    min_eigenvalue, max_eigenvalue = objective.curvature
    tuned_decay = max_eigenvalue / (max_eigenvalue + min_eigenvalue)
    oscillation_decay = float(np.clip(tuned_decay**0.5, 0.9, 0.995))
    multipliers = {"slow": 0.01, "oscillating": (1 + oscillation_decay) / 2, "divergent": 1.05}
    return multipliers[preset] * tuned_descent.stable_rate


def _to_squared_loss_solution(solution: TableSolution) -> TableSolution:
    """Return `solution`, with any other loss replaced by a squared loss of the same optimum."""
    if solution.minimum is None:
        return solution
    gram = solution.minimum.surrogate
    weight_ratio = solution.stats.weight / gram.weight
    return replace(
        solution,
        loss=SquaredLoss(),
        minimum=None,
        gram=gram,
        rss=weight_ratio * float(gram.compute_rss(solution.optimum)),
        penalty=solution.penalty.scale_strengths(weight_ratio),
    )


def _rescale_solution(solution: TableSolution, scale: str) -> TableSolution:
    """Return the solution of the same problem, from the same start, under the scaling `scale`."""
    if scale == solution.options.scale:
        return solution
    initial_predictor = solution.scaling.to_predictor(build_initial_theta(solution))
    solution = replace(solution, options=replace(solution.options, scale=scale))
    init = tuple(solution.scaling.to_theta(initial_predictor).tolist())
    solution = replace(solution, options=replace(solution.options, init=init))
    if not any(solution.penalty):
        return solution
    # A penalty applies to the scaled weights, so each scaling has a different optimum.
    gram = solution.require_gram()
    optimum = NormalEquations.from_scaling(gram, solution.scaling).solve_penalty(solution.penalty)
    rss = float(gram.compute_rss(optimum)) * solution.stats.weight / gram.weight
    return replace(solution, optimum=optimum, rss=rss)
