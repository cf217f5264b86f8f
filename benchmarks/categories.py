"""High-cardinality categories, with every coefficient and standard error, against glum.

glum runs under PEER_PYTHON: see peer-requirements.txt.
"""

import numpy as np
import pandas as pd
import polars as pl
from harness import (
    NOT_INSTALLED,
    assert_close,
    format_duration,
    format_ratio,
    interleave_timers,
    make_timer,
    print_row,
    print_table_header,
    time_function,
    time_interleaved,
)
from peers import start_peer_worker

import slopewise as sw


def generate_frame(row_count, numeric_count, level_counts, is_skewed=False, seed=0):
    """Return numeric columns x0, x1, …, a category a, b, … for each of `level_counts`, and y.

    If `is_skewed`, the levels have Zipf frequencies, and the rarest is the baseline.
    """
    rng = np.random.default_rng(seed)
    columns = {
        f"x{index}": rng.normal(index, 1 + index, row_count) for index in range(numeric_count)
    }
    y = sum(columns.values()) + rng.standard_normal(row_count)
    for name, level_count in zip("abcd", level_counts, strict=False):
        weights = 1 / np.arange(level_count, 0, -1) if is_skewed else np.ones(level_count)
        codes = rng.choice(level_count, row_count, p=weights / weights.sum())
        y += rng.standard_normal(level_count)[codes]
        levels = [f"{name}{index:03}" for index in range(level_count)]
        columns[name] = pd.Categorical.from_codes(codes, levels)
    return pd.DataFrame(columns | {"y": y})


def assert_matches_glum(fit, glum_result, row_count, tolerance):
    """Exit unless the slopes and standard errors match, sorted since the term order differs."""
    slopes = list(fit.coefficients.values())
    assert_close(np.sort(slopes), np.sort(glum_result["slopes"]), tolerance)
    # glum corrects for the degrees of freedom once more than the classical formula does.
    variances = np.array(glum_result["variances"]) * (1 - (len(slopes) + 1) / row_count)
    assert_close(np.sort(list(fit.standard_errors.values())), np.sort(variances) ** 0.5, tolerance)


def benchmark_frame(worker, title, frame, formula=None, *, our_frame=None, tolerance=1e-6):
    """Print the row for `frame`. slopewise gets `our_frame` instead, if it is given."""
    if our_frame is None:
        our_frame = frame

    def run_slopewise():
        fit = sw.fit(our_frame, formula or "y")
        _ = fit.standard_errors  # They are computed on first access, which must be timed.
        return fit

    our_timer = make_timer(run_slopewise)
    if "glum" in worker.installed_peers:
        worker.load_data(frame=frame)
        ours, with_errors, without_errors = interleave_timers(
            [
                our_timer,
                worker.make_timer("fit_glum_frame", formula=formula, with_errors=True),
                worker.make_timer("fit_glum_frame", formula=formula, with_errors=False),
            ]
        )
        assert_matches_glum(ours.result, with_errors.result, len(frame), tolerance)
        peer_cells = [
            format_ratio(peer.seconds / ours.seconds) for peer in (with_errors, without_errors)
        ]
    else:
        [ours] = interleave_timers([our_timer])
        peer_cells = [NOT_INSTALLED, NOT_INSTALLED]
    prediction = time_function(lambda: ours.result.predict(our_frame))
    print_row(
        title, format_duration(ours.seconds), *peer_cells, format_duration(prediction.seconds)
    )


def benchmark_variants(worker, row_count, level_counts):
    """Print a row for each variant of one table, which has 5 numeric columns and 3 categories."""
    frame = generate_frame(row_count, 5, level_counts)
    title = f"{row_count:,} rows, 5 numbers, {' + '.join(map(str, level_counts))} levels"
    benchmark_frame(worker, title, frame)

    text_frame = pl.from_pandas(frame).cast(dict.fromkeys("abc", pl.String))
    benchmark_frame(worker, "the same, read from text in polars", frame, our_frame=text_frame)

    formula = "y ~ x0 + x1 + x2 + x3 + x4 + a + b + c + b:x0 + c:x1"
    benchmark_frame(worker, "with `b:x0 + c:x1`", frame, formula)

    # The uncentered years make this ill-conditioned, and glum warns that it loses digits.
    year_frame = frame.assign(x0=2000 + frame.index % 25)
    benchmark_frame(worker, "with `a * year`", year_frame, "y ~ x1 + b + a * x0", tolerance=1e-4)

    skewed_frame = generate_frame(row_count, 5, level_counts, is_skewed=True)
    benchmark_frame(worker, "with skewed levels and a rare baseline", skewed_frame)


def benchmark_inference(row_count, level_count):
    """Print the cost of Newey–West errors and of intervals, relative to the work without them."""
    frame = generate_frame(row_count, 3, [level_count])
    fit = sw.fit(frame, "y")
    plain_fit, newey_west, prediction, intervals = time_interleaved(
        lambda: sw.fit(frame, "y").standard_errors,
        lambda: sw.fit(frame, "y", errors="hac").standard_errors,
        lambda: fit.predict(frame),
        lambda: fit.predict(frame, interval=0.95),
    )
    for task, timing, baseline in (
        ("Newey–West errors", newey_west, plain_fit),
        ("prediction intervals", intervals, prediction),
    ):
        durations = format_duration(timing.seconds), format_duration(baseline.seconds)
        print_row(task, *durations, f"{timing.seconds / baseline.seconds:.1f} times", "10 times")


def main():
    print_table_header("Categories", "table", "slopewise", "glum", "glum without errors", "predict")
    with start_peer_worker() as worker:
        benchmark_variants(worker, 2_000_000, (500, 100, 12))
        frame = generate_frame(300_000, 20, (900, 40))
        benchmark_frame(worker, "300,000 rows, 20 numbers, 900 + 40 levels", frame)
    print_table_header("300,000 rows, 700 levels", "task", "with", "without", "cost", "goal")
    benchmark_inference(300_000, 700)


if __name__ == "__main__":
    main()
