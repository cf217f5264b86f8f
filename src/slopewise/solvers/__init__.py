"""Solvers, which turn a numerical `Problem` into a `Solution`. They know no tables or options."""

from collections.abc import Callable

from slopewise.concurrency.threads import limit_blas_for_size
from slopewise.linalg.gram import DiagonalGram
from slopewise.solvers.direct import solve_direct
from slopewise.solvers.problem import Problem
from slopewise.solvers.solution import Solution
lazy from slopewise.solvers.huber import solve_huber
lazy from slopewise.solvers.irls import solve_irls
lazy from slopewise.solvers.matrix_free import solve_matrix_free
lazy from slopewise.solvers.penalized import solve_penalized
lazy from slopewise.solvers.quantile import solve_quantile

ITERATIVE_SOLVERS: dict[str, Callable[[], Callable[[Problem, Solution], Solution]]] = {
    "irls": lambda: solve_irls,
    "huber": lambda: solve_huber,
    "simplex": lambda: solve_quantile,
}
"""The solvers that a `Loss` may declare, each behind a lambda so that it is imported on first use.

Each starts from the least-squares solution, which has already decided which terms to retain.
"""


def solve_problem(problem: Problem) -> Solution:
    """Minimize the problem's loss and penalty."""
    gram = problem.gram
    with limit_blas_for_size(len(gram.low) - 1):
        if isinstance(gram, DiagonalGram):
            return solve_matrix_free(problem)
        start = (solve_penalized if problem.penalty.is_active else solve_direct)(problem, gram)
        solver_name = problem.loss.solver
        return ITERATIVE_SOLVERS[solver_name]()(problem, start) if solver_name else start
