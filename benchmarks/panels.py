"""Fixed effects with clustered errors, against R's fixest. Set RSCRIPT if R is not on the PATH."""

import numpy as np
import polars as pl
from harness import (
    NOT_INSTALLED,
    assert_close,
    format_duration,
    format_megabytes,
    format_ratio,
    measure_peak_bytes,
    print_row,
    print_table_header,
    time_function,
)
from peers import time_r_script

import slopewise as sw

YEAR_COUNT = 10

# Prints the best of three times, then the slopes, then their standard errors.
FIXEST_SCRIPT = """
frame <- as.data.frame(values)
names(frame) <- strsplit(arguments[1], ",")[[1]]
for (name in c("person", "year", "firm")) frame[[name]] <- as.integer(frame[[name]])
if (arguments[3] == "True") frame$person <- paste0("p", frame$person)
fixest::setFixest_nthreads(0)
run_fit <- function() {
  fixest::feols(as.formula(arguments[2]), frame, cluster = ~person, notes = FALSE)
}
seconds <- replicate(3, system.time(fit <<- run_fit())[["elapsed"]])
cat(min(seconds), format(c(coef(fit), fixest::se(fit)), digits = 15))
"""


def generate_panel(person_count, firm_count, assignment="random", seed=0):
    """Return a row per person and year, with three features correlated with the fixed effects.

    `assignment` of rows to firms is "random", "round_robin", or "persistent", in which a tenth of
    the people change firms each year.
    """
    rng = np.random.default_rng(seed)
    row_count = person_count * YEAR_COUNT
    row_indices = np.arange(row_count)
    person, year = np.divmod(row_indices, YEAR_COUNT)
    if assignment == "round_robin":
        firm = row_indices % firm_count
    else:
        firm = rng.integers(firm_count, size=row_count)
    if assignment == "persistent":
        is_new_job = (year == 0) | (rng.random(row_count) < 0.1)
        job_start_indices = np.maximum.accumulate(np.where(is_new_job, row_indices, 0))
        firm = firm[job_start_indices]
    effects = sum(rng.standard_normal(codes.max() + 1)[codes] for codes in (person, year, firm))
    features = {f"x{index}": rng.standard_normal(row_count) + effects / 2 for index in range(3)}
    y = sum(features.values()) + effects + rng.standard_normal(row_count)
    return pl.DataFrame({"person": person, "year": year, "firm": firm, **features, "y": y})


def benchmark_panel(title, frame, fixed_effects, has_text_ids=False):
    """Print the row for absorbing `fixed_effects`. With `has_text_ids`, people are strings."""
    formula = f"y ~ x0 + x1 + x2 | {fixed_effects}"
    our_frame = frame.with_columns(person=pl.format("p{}", "person")) if has_text_ids else frame

    def run_slopewise():
        return sw.fit(our_frame, formula, cluster="person")

    seconds, fit = time_function(run_slopewise)
    peer = time_r_script(
        "fixest", FIXEST_SCRIPT, frame.to_numpy(), ",".join(frame.columns), formula, has_text_ids
    )
    if peer is None:
        peer_cells = [NOT_INSTALLED, ""]
    else:
        peer_slopes, peer_errors = np.split(peer.result, 2)
        assert_close(list(fit.coefficients.values()), peer_slopes)
        assert_close(list(fit.standard_errors.values()), peer_errors, 1e-4)
        peer_cells = [format_duration(peer.seconds), format_ratio(peer.seconds / seconds)]
    peak_size = format_megabytes(measure_peak_bytes(run_slopewise))
    print_row(title, format_duration(seconds), *peer_cells, peak_size)


def main():
    print_table_header("Panels", "panel", "slopewise", "fixest", "ratio", "peak memory")
    all_effects = "person + year + firm"
    frame = generate_panel(500_000, 21_700)
    benchmark_panel("500,000 people × 10 years", frame, "person + year")
    benchmark_panel("with 21,700 firms at random", frame, all_effects)
    frame = generate_panel(100_000, 4_347, "round_robin")
    benchmark_panel("100,000 people, 4,347 firms in rotation", frame, all_effects)
    frame = generate_panel(200_000, 10_000, "persistent")
    benchmark_panel("200,000 people, 10,000 firms, rarely moving", frame, all_effects)
    shuffled_frame = frame.sample(fraction=1, shuffle=True, seed=0)
    benchmark_panel("the same, shuffled", shuffled_frame, all_effects)
    benchmark_panel("the same in order, with people as text", frame, all_effects, has_text_ids=True)


if __name__ == "__main__":
    main()
