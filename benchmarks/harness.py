"""Shared by the benchmarks: synthetic data, timers, result checks and Markdown output."""

import gc
import time
import tracemalloc
from functools import partial
from typing import Any, NamedTuple

import numpy as np

NOT_INSTALLED = "not installed"


class Timing(NamedTuple):
    """The shortest duration of a repeated call, and what the call returned."""

    seconds: float
    result: Any


def generate_data(row_count, column_count, seed=0):
    """Return mildly correlated features of varied offset and scale, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, column_count))
    x += 0.3 * rng.standard_normal((row_count, 1))
    y = 3 + x @ rng.uniform(-2, 2, column_count) + rng.standard_normal(row_count)
    x += rng.uniform(-5, 5, column_count)
    x *= rng.uniform(0.5, 20, column_count)
    return x, y


def time_function(function, budget_seconds=1.0, max_calls=200):
    """Call `function` repeatedly for about `budget_seconds`, and return its best `Timing`.

    It is called at least 3 times unless the first call takes 5 s, and never more than `max_calls`.
    """
    gc.collect()
    time.sleep(0.2)  # Thread pools busy-wait for a while after the previous measurement.
    durations = []
    while len(durations) < max_calls:
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
        min_calls = 3 if durations[0] < 5 else 1
        if len(durations) >= min_calls and sum(durations) >= budget_seconds:
            break
    return Timing(min(durations), result)


def make_timer(function):
    """Return a timer for `function`: a callable that maps a budget in seconds to a `Timing`."""
    return partial(time_function, function)


def interleave_timers(timers, round_count=3):
    """Run `timers` round-robin, and return the best `Timing` of each.

    Interleaving keeps a burst of background load from affecting only one of them.
    """
    rounds = [[timer(0.3) for timer in timers] for _ in range(round_count)]
    return [
        min(timings, key=lambda timing: timing.seconds) for timings in zip(*rounds, strict=True)
    ]


def time_interleaved(*functions, round_count=3):
    """Return the best `Timing` of each of `functions`, measured round-robin."""
    return interleave_timers([make_timer(function) for function in functions], round_count)


def measure_peak_bytes(function):
    """Return the peak memory that Python and NumPy allocate during one call of `function`."""
    tracemalloc.start()
    function()
    _current_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes


def get_parameters(model):
    """Return the intercept and then the coefficients of a slopewise `Fit` or of an estimator."""
    if hasattr(model, "coef_"):
        return np.append(model.intercept_, model.coef_)
    return np.array([model.intercept, *model.coefficients.values()])


def assert_close(actual, expected, tolerance=1e-6):
    """Exit if the relative error of `actual`, in the Euclidean norm, exceeds `tolerance`."""
    error = np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)
    if not error <= tolerance:  # NaN fails too.
        raise SystemExit(f"The results differ: relative error {error:.1e} exceeds {tolerance:g}.")


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def format_megabytes(byte_count):
    return f"{byte_count / 1e6:,.0f} MB"


def format_ratio(ratio):
    """Format `ratio` with fewer decimals as it grows: "1.25×", "3.2×", "1,200×"."""
    if ratio >= 20:
        return f"{ratio:,.0f}×"
    return f"{ratio:.1f}×" if ratio >= 2.5 else f"{ratio:.2f}×"


def print_table_header(title, *column_names):
    """Print a Markdown heading and the header of a table."""
    print(f"\n### {title}\n")
    print_row(*column_names)
    print("|" + "---|" * len(column_names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
