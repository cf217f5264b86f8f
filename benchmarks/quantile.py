"""Quantile regression against R's quantreg and statsmodels. Set RSCRIPT if R is not on the PATH."""

import warnings

import numpy as np
import statsmodels.api as sm
from harness import (
    NOT_INSTALLED,
    format_duration,
    format_ratio,
    generate_data,
    get_parameters,
    print_row,
    print_table_header,
    time_function,
)
from peers import time_r_script

import slopewise as sw

# Prints the best of nine times, then the coefficients. Reading the table is not timed.
QUANTREG_SCRIPT = """
suppressMessages(library(quantreg))
x <- values[, -ncol(values)]
y <- values[, ncol(values)]
seconds <- numeric(9)
for (index in 1:9) seconds[index] <- system.time(
  fit <- suppressWarnings(rq.fit(x, y, as.numeric(arguments[1]), method = "pfn"))
)[["elapsed"]]
cat(sprintf("%.17g", c(min(seconds), fit$coefficients)))
"""


def benchmark_quantile(row_count, column_count, quantile):
    """Print a row for each peer, and exit if a peer reaches a lower pinball loss than ours."""
    x, y = generate_data(row_count, column_count)
    y += np.random.default_rng(1).standard_t(2, row_count)
    design = sm.add_constant(x)

    def compute_pinball_loss(parameters):
        residuals = y - design @ parameters
        return np.mean(residuals * (quantile - (residuals < 0)))

    ours = time_function(lambda: sw.fit(x, y, loss="quantile", quantile=quantile), budget_seconds=3)
    our_loss = compute_pinball_loss(get_parameters(ours.result))
    peer_timings = {
        "quantreg, `pfn`": time_r_script(
            "quantreg", QUANTREG_SCRIPT, np.column_stack([design, y]), quantile
        ),
        "statsmodels": time_function(lambda: sm.QuantReg(y, design).fit(quantile).params),
    }
    label = f"{row_count:,} × {column_count}, {quantile}"
    for peer_name, peer in peer_timings.items():
        if peer is None:
            print_row(label, "", f"{NOT_INSTALLED} ({peer_name})", "", "")
            continue
        excess_loss = compute_pinball_loss(peer.result) / our_loss - 1
        if excess_loss < -1e-13:
            raise SystemExit(f"{peer_name}: the peer's loss is lower by {-excess_loss:.1e}.")
        print_row(
            label,
            format_duration(ours.seconds),
            f"{format_duration(peer.seconds)} ({peer_name})",
            format_ratio(peer.seconds / ours.seconds),
            f"{excess_loss:+.0e}",
        )


def main():
    warnings.simplefilter("ignore")
    print_table_header(
        "Quantile regression with heavy tails",
        "table, quantile",
        "slopewise",
        "peer",
        "ratio",
        "peer's excess loss",
    )
    benchmark_quantile(500_000, 10, 0.9)
    benchmark_quantile(500_000, 10, 0.5)
    benchmark_quantile(100_000, 50, 0.9)


if __name__ == "__main__":
    main()
