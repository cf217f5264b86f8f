"""The stable rate that a minibatch descent reports is safe under momentum."""

import pytest
from support import HOUSES_CSV

import slopewise as sw


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::slopewise.errors.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["momentum", "nesterov"])
@pytest.mark.parametrize("batch_size", [1, 8, 100])
def test_minibatch_momentum_does_not_diverge_below_stable_rate(solver, batch_size):
    options = {"solver": solver, "batch_size": batch_size, "epochs": 50}
    stable_rate = sw.fit(HOUSES_CSV, "price", learning_rate=1e-4, **options).descent.stable_rate
    descent = sw.fit(HOUSES_CSV, "price", learning_rate=0.95 * stable_rate, **options).descent
    assert descent.loss < descent.initial_loss
