"""A small version of benchmarks/calibration.py, with the same bounds."""

import runpy

import numpy as np
import pytest
from support import REPOSITORY_ROOT

pytestmark = pytest.mark.slow

SEEDS = range(20_000, 20_130)


@pytest.fixture(scope="module")
def calibration():
    return runpy.run_path(str(REPOSITORY_ROOT / "benchmarks" / "calibration.py"))


def test_healthy_fits_are_good_and_name_driver_first(calibration):
    trials = calibration["run_trials"](SEEDS, has_fault=False)
    assert np.mean(list(map(calibration["is_good"], trials))) >= 0.95
    assert np.mean([trial.is_driver_first for trial in trials]) >= 0.95


def test_planted_faults_are_found(calibration):
    trials = calibration["run_trials"](SEEDS, has_fault=True)
    assert np.mean(list(map(calibration["is_fault_found"], trials))) >= 0.9
