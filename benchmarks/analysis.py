"""Standard errors, ANOVA and splines against statsmodels. Each time includes the fit."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import (
    assert_close,
    format_duration,
    format_megabytes,
    format_ratio,
    generate_data,
    measure_peak_bytes,
    print_row,
    print_table_header,
    time_function,
)

import slopewise as sw

FEATURES = [f"x{index}" for index in range(20)]
LAG_COUNT = 10


def generate_frame(row_count):
    """Return `FEATURES`, a target, and two pairs of cluster columns."""
    x, y = generate_data(row_count, len(FEATURES))
    rng = np.random.default_rng(1)
    return pd.DataFrame(x, columns=FEATURES).assign(
        y=y,
        firm=rng.integers(0, 1_000, row_count),
        year=rng.integers(0, 50, row_count),
        unit=np.arange(row_count) // 50,
        period=np.arange(row_count) % 50,
    )


def build_standard_error_case(options, cov_type, get_cov_kwds=lambda frame: None):
    """Return our function and statsmodels' that compute the slopes' standard errors of a frame."""

    def run_slopewise(frame):
        return list(sw.fit(frame, "y", features=FEATURES, **options).standard_errors.values())

    def run_statsmodels(frame):
        model = sm.OLS(frame.y.to_numpy(), sm.add_constant(frame[FEATURES].to_numpy()))
        return model.fit(cov_type=cov_type, cov_kwds=get_cov_kwds(frame)).bse[1:]

    return run_slopewise, run_statsmodels


def build_cluster_case(*cluster_columns):
    return build_standard_error_case(
        {"cluster": cluster_columns},
        "cluster",
        lambda frame: {"groups": frame[list(cluster_columns)].to_numpy()},
    )


def build_spline_case():
    formula = "y ~ bs(x0, df=6) + " + " + ".join(FEATURES[1:])
    return (
        lambda frame: sw.fit(frame, formula).table()["coefficient"].to_numpy(),
        lambda frame: smf.ols(formula, frame).fit().params.to_numpy(),
    )


def build_anova_case():
    formula = "y ~ " + " + ".join(FEATURES)
    return (
        lambda frame: sw.fit(frame, formula).anova()["f_statistic"].to_numpy(),
        lambda frame: sm.stats.anova_lm(smf.ols(formula, frame).fit(), typ=2).F.to_numpy()[:-1],
    )


CASES = {
    **{
        cov_type: build_standard_error_case({"errors": cov_type}, cov_type)
        for cov_type in ("HC0", "HC1", "HC2", "HC3")
    },
    f"Newey–West, {LAG_COUNT} lags": build_standard_error_case(
        {"errors": "hac", "lags": LAG_COUNT},
        "HAC",
        lambda frame: {"maxlags": LAG_COUNT, "use_correction": True},
    ),
    "1,000 × 50 clusters": build_cluster_case("firm", "year"),
    "two-way clusters, one row per cell": build_cluster_case("unit", "period"),
    "`anova`": build_anova_case(),
    "`bs(x, df=6)`": build_spline_case(),
}
"""For each task, our function and statsmodels'. Both map a frame to comparable numbers."""


def main(row_count=1_000_000):
    print_table_header(
        f"Analysis of {row_count:,} × {len(FEATURES)}",
        "task",
        "slopewise",
        "statsmodels",
        "ratio",
        "peak memory",
        "with twice the rows",
    )
    frame = generate_frame(row_count)
    doubled_frame = generate_frame(2 * row_count)
    for task, (run_slopewise, run_statsmodels) in CASES.items():
        ours = time_function(partial(run_slopewise, frame))
        peer = time_function(partial(run_statsmodels, frame))
        assert_close(ours.result, peer.result, 1e-8)
        print_row(
            task,
            format_duration(ours.seconds),
            format_duration(peer.seconds),
            format_ratio(peer.seconds / ours.seconds),
            format_megabytes(measure_peak_bytes(partial(run_slopewise, frame))),
            format_megabytes(measure_peak_bytes(partial(run_slopewise, doubled_frame))),
        )


if __name__ == "__main__":
    main()
