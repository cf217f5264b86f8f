"""Environment variables, Hypothesis settings and fixtures for all tests."""

import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from slopewise import kernel
from slopewise.thresholds import use_thresholds

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # Otherwise scikit-learn skips one of its checks.
# Idle BLAS threads would otherwise spin on the cores that the other test workers need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def load_kernel():
    """Load the kernel first, so that rounding does not depend on which tests ran before."""
    kernel.start_call(2**62)
    assert kernel.get_kernel(2**20, 1)


@pytest.fixture
def set_thresholds():
    """Return a function that overrides named `Thresholds` until the test ends."""
    with ExitStack() as stack:
        yield lambda **values: stack.enter_context(use_thresholds(**values))
