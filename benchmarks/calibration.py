"""The calibration of `fit.assessment` and `fit.feature_importance` on tables of known truth.

Usage: python benchmarks/calibration.py [FIRST_SEED [TABLE_COUNT]]

A seed draws a scenario: the table's size and features, the model, and the order of the rows. Each
scenario is fitted once as it is, when the model is right, and once with a planted fault.
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

import slopewise as sw

FIRST_SEED = 2_000_000
"""The thresholds were developed on seeds below 10,000."""
TABLE_COUNT = 1_000
MODELS = {
    "least squares": {},
    "weighted": {"weights": "weight"},
    "HC3": {"robust": True},
    "clustered": {"cluster": "group"},
    "Newey–West": {"errors": "hac"},
    "absorbed": {"absorb": "group"},
    "absorbed, clustered": {"absorb": "group", "cluster": "group"},
    "Huber": {"loss": "huber"},
    "median": {"loss": "quantile"},
    "0.8 quantile": {"loss": "quantile", "quantile": 0.8},
    "ridge": {"ridge": 0.05},
    "ridge by cv": {"ridge": "cv"},
    "lasso by cv": {"lasso": "cv", "cv": 5},
}
ORDERS = ("as drawn", "by a feature", "by the target", "by the category")
KIND_BY_FAULT = {
    "square": "curvature",
    "wave": "curvature",
    "omitted interaction": "curvature",
    "unequal variance": "unequal_variance",
    "outlier": "outlier",
    "leverage point": "outlier",
    "serial correlation": "serial_correlation",
    "leak": "leak",
    "missing-value code": "missing_code",
    "lost rows": "rows_dropped",
    "collinearity": "collinearity",
    "no signal": "no_better_than_mean",
}


@dataclass(frozen=True)
class Scenario:
    """All that a seed decides, except the values in the table."""

    seed: int
    model: str
    order: str
    row_count: int
    feature_count: int
    has_interaction: bool
    is_driver_categorical: bool
    fault: str | None = None

    @property
    def options(self):
        return MODELS[self.model]


class Problem(NamedTuple):
    """A table, the arguments that fit it, and the column with the largest effect."""

    table: pl.DataFrame
    options: dict
    driver: str


class Trial(NamedTuple):
    """The outcome of one fit. `is_driver_first` is None for a fit with a fault."""

    scenario: Scenario
    level: str
    kinds: list[str]
    is_driver_first: bool | None


def draw_scenario(seed, *, has_fault):
    """Return the scenario of `seed`. A fault is one that its model does not allow for."""
    rng = np.random.default_rng([seed, 0])
    model = list(MODELS)[seed % len(MODELS)]
    options, order = MODELS[model], str(rng.choice(ORDERS))
    row_count, feature_count = int(10 ** rng.uniform(2, 3.5)), int(rng.integers(3, 9))
    has_interaction, is_driver_categorical = rng.random(2) < (0.3, 0.25)
    if "lasso" in options and rng.random() < 0.5:
        feature_count = min(row_count // 3, 60)
    faults = list(KIND_BY_FAULT)
    if options.keys() & {"robust", "cluster", "errors"}:
        faults.remove("unequal variance")
    if options.keys() & {"cluster", "errors"}:
        faults.remove("serial correlation")
    fault = str(rng.choice(faults)) if has_fault else None
    if "errors" in options or fault == "serial correlation":
        order = "as drawn"
    return Scenario(
        seed, model, order, row_count, feature_count, has_interaction, is_driver_categorical, fault
    )


def generate_problem(scenario):
    """Return the table of `scenario`, and the arguments of the model that is right for it."""
    rng = np.random.default_rng([scenario.seed, 1])
    row_count, options = scenario.row_count, scenario.options
    groups = np.arange(row_count) * int(rng.integers(25, max(row_count // 4, 26))) // row_count
    z = _draw_features(rng, scenario, groups)
    levels = rng.integers(0, 4, row_count)

    # The driver explains at least three times as much as any other column.
    slopes = np.zeros(scenario.feature_count)
    slopes[:3] = rng.choice([-1, 1], 3) * rng.uniform(0.3, 0.5, 3)
    level_effects = rng.permutation([-1.35, -0.45, 0.45, 1.35])
    if not scenario.is_driver_categorical:
        slopes[0], level_effects = np.sign(slopes[0]), 0.3 * level_effects
    signal = z @ slopes + level_effects[levels]
    if scenario.has_interaction:
        signal += 0.25 * z[:, 1] * (levels - 1.5)
    noise, weights = _draw_noise(rng, scenario, z, groups)
    z, y = _plant_fault_in_model(rng, scenario.fault, z, signal, rng.uniform(0.5, 1.2) * noise)
    if "absorb" in options:
        y += 2 * rng.normal(size=row_count)[groups]

    x = z * 10 ** rng.uniform(-1, 3, z.shape[1]) + rng.uniform(-50, 200, z.shape[1])
    columns = {f"x{index}": values for index, values in enumerate(x.T)}
    y = 100 + 10 * y
    _plant_fault_in_data(rng, scenario.fault, columns, y)
    terms = [*rng.permutation(list(columns)), "kind", *["x1:kind"] * int(scenario.has_interaction)]
    kinds = np.array(list("abcd"))[levels]
    table = pl.DataFrame(columns | {"kind": kinds, "group": groups, "weight": weights, "y": y})
    if column := dict(zip(ORDERS[1:], ("x0", "y", "kind"), strict=True)).get(scenario.order):
        table = table.sort(column, maintain_order=True)
    driver = "kind" if scenario.is_driver_categorical else "x0"
    return Problem(table, {"formula": "y ~ " + " + ".join(terms), **options}, driver)


def _draw_features(rng, scenario, groups):
    """Return standardized features that are normal, uniform or skewed, and mildly correlated."""
    shape = scenario.row_count, scenario.feature_count
    distributions = np.array([rng.normal(size=shape), rng.random(shape), rng.gamma(4, size=shape)])
    z = np.choose(rng.integers(0, 3, shape[1]), distributions)
    z = (z - z.mean(axis=0)) / z.std(axis=0) + 0.4 * rng.normal(size=(shape[0], 1))
    if scenario.options.keys() & {"cluster", "absorb"}:
        z += 0.6 * rng.normal(size=shape)[groups]
    return (z - z.mean(axis=0)) / z.std(axis=0)


def _draw_noise(rng, scenario, z, groups):
    """Return errors of about unit variance, with what the model allows for, and row weights."""
    options, row_count = scenario.options, scenario.row_count
    noise, weights = rng.normal(size=row_count), np.ones(row_count)
    if "loss" in options:
        noise = rng.standard_t(5, row_count) / 1.3
    elif "weights" in options:
        weights = rng.uniform(0.2, 3, row_count)
        noise /= np.sqrt(weights)
    elif "robust" in options:
        noise *= np.exp(0.35 * z[:, 0].clip(-2, 2))
    elif "cluster" in options:
        noise = 0.7 * noise + 0.7 * rng.normal(size=row_count)[groups]
    elif "errors" in options:
        noise = _filter_autoregressively(noise, 0.5)
    return noise, weights


def _filter_autoregressively(innovations, correlation):
    """Return an AR(1) series with the variance of `innovations`."""
    series = np.convolve(innovations, correlation ** np.arange(60))[: len(innovations)]
    return series * np.sqrt(1 - correlation**2)


def _plant_fault_in_model(rng, fault, z, signal, noise):
    """Return the features and the target, with `fault` if it is one of the model."""
    index, sd = rng.integers(len(z)), noise.std()
    match fault:
        case "square":
            signal = signal + rng.uniform(0.6, 1.2) * sd * z[:, 0] ** 2
        case "wave":
            signal = signal + rng.uniform(1.5, 2.5) * sd * np.sin(1.5 * z[:, 0])
        case "omitted interaction":
            signal = signal + rng.uniform(1, 2) * sd * z[:, 0] * z[:, 2]
        case "unequal variance":
            noise = noise * np.exp(rng.uniform(0.5, 0.8) * z[:, 0].clip(-2, 2))
        case "outlier":
            noise[index] += rng.choice([-1, 1]) * rng.uniform(12, 25) * sd
        case "leverage point":
            z[index, :3] += rng.uniform(0.5, 1.5) * len(z) ** 0.5 * np.sign(z[:, :3].T @ signal)
        case "serial correlation":
            noise = _filter_autoregressively(noise, rng.uniform(0.55, 0.9))
        case "collinearity":
            z = np.column_stack([z, z[:, 1] + rng.uniform(0.02, 0.15) * rng.normal(size=len(z))])
        case "no signal":
            signal = 0 * signal
    return z, signal + noise


def _plant_fault_in_data(rng, fault, columns, y):
    """Plant `fault` in `columns`, if it is one of the data."""
    values = columns["x2"]
    match fault:
        case "leak":
            columns["size"] = rng.uniform(1, 9, len(y)).round(1)
            leaks = (np.abs(y) / columns["size"], y - columns["size"], 1.2 * y)
            columns["derived"] = leaks[rng.integers(3)].round(3)
        case "missing-value code":
            columns["x2"] = np.where(
                rng.random(len(y)) < 0.04, -999, 50 + 9 * values / values.std()
            )
        case "lost rows":
            columns["x2"] = np.where(rng.random(len(y)) < rng.uniform(0.3, 0.5), np.nan, values)


def run_trial(scenario, *, ranks_features=True):
    """Fit the table of `scenario`, and return its `Trial`."""
    problem = generate_problem(scenario)
    with warnings.catch_warnings(action="ignore", category=sw.SlopewiseWarning):
        fit = sw.fit(problem.table, **problem.options)
    is_driver_first = None
    if ranks_features and not scenario.fault:
        is_driver_first = fit.feature_importance()["variable"][0] == problem.driver
    kinds = [finding.kind for finding in fit.assessment.findings]
    return Trial(scenario, fit.assessment.level, kinds, is_driver_first)


def run_trials(seeds, *, has_fault, ranks_features=True):
    """Return the trial of each of `seeds`."""
    scenarios = (draw_scenario(seed, has_fault=has_fault) for seed in seeds)
    return [run_trial(scenario, ranks_features=ranks_features) for scenario in scenarios]


def is_good(trial):
    return trial.level == "good"


def is_fault_found(trial):
    return KIND_BY_FAULT[trial.scenario.fault] in trial.kinds


def format_rate(trials, is_success):
    """Return the share of `trials` that satisfy `is_success`, with their number."""
    return f"{np.mean([is_success(trial) for trial in trials]):.1%} of {len(trials):,}"


def print_table(header, rows):
    for cells in header, ["---"] * len(header), *rows:
        print("|", " | ".join(cells), "|")
    print()


def main(first_seed=FIRST_SEED, table_count=TABLE_COUNT):
    seeds = range(first_seed, first_seed + table_count)
    healthy, faulty = (run_trials(seeds, has_fault=has_fault) for has_fault in (False, True))

    def build_row(label, is_selected):
        healthy_trials, faulty_trials = (
            [trial for trial in trials if is_selected(trial.scenario)]
            for trials in (healthy, faulty)
        )
        return [
            label,
            format_rate(healthy_trials, is_good),
            format_rate(faulty_trials, is_fault_found),
            format_rate(healthy_trials, lambda trial: trial.is_driver_first),
        ]

    rows = [build_row("all", lambda _scenario: True)]
    for field, values in ("model", MODELS), ("order", ORDERS):
        rows += [
            build_row(value, lambda scenario, f=field, v=value: getattr(scenario, f) == v)
            for value in values
        ]
    print_table(["Fits", "Healthy and `good`", "Fault found", "Driver first"], rows)
    rows = [
        [fault, format_rate([t for t in faulty if t.scenario.fault == fault], is_fault_found)]
        for fault in KIND_BY_FAULT
    ]
    print_table(["Fault", "Found"], rows)
    false_alarms = Counter(kind for trial in healthy if not is_good(trial) for kind in trial.kinds)
    print("False alarms:", dict(false_alarms.most_common()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
