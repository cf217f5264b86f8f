"""Correct digits on NIST's linear regression datasets, against statsmodels and scikit-learn.

Usage: python benchmarks/accuracy.py [DIRECTORY]
"""

import json
import sys
import warnings
from pathlib import Path

import mpmath
import numpy as np
import statsmodels.api as sm
from harness import get_parameters, print_row, print_table_header
from sklearn.linear_model import LinearRegression

import slopewise as sw

DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data" / "nist"


def format_correct_digits(estimates, certified_values):
    """Format the correct digits of the least accurate estimate, up to the 15 that NIST gives."""
    with mpmath.workdps(40):
        pairs = zip(estimates, map(mpmath.mpf, certified_values), strict=True)
        max_error = max(
            abs(mpmath.mpf(float(actual)) - expected) / (abs(expected) or 1)
            for actual, expected in pairs
        )
        digits = float(-mpmath.log10(max_error + 1e-30))
    return f"{min(max(digits, 0), 15):.1f}"


def benchmark_dataset(path, certified):
    """Print each library's correct digits on the CSV at `path`, against the `certified` values."""
    has_intercept = certified["intercept"]
    degree = certified["degree"]
    first_index = 0 if has_intercept else 1

    def format_cell(parameters, standard_errors):
        parameter_digits = format_correct_digits(parameters, certified["coefficients"])
        error_digits = format_correct_digits(standard_errors, certified["standard_errors"])
        return f"{parameter_digits} / {error_digits}"

    fit = sw.fit(path, "y", degree=degree, no_intercept=not has_intercept)
    standard_errors = [fit.intercept_standard_error, *fit.standard_errors.values()]
    cells = [format_cell(get_parameters(fit)[first_index:], standard_errors[first_index:])]

    data = np.loadtxt(path, delimiter=",", skiprows=1)
    y = data[:, 0].copy()
    x = np.hstack([data[:, 1:] ** power for power in range(1, degree + 1)])
    for method in "pinv", "qr":
        peer_fit = sm.OLS(y, sm.add_constant(x) if has_intercept else x).fit(method=method)
        cells.append(format_cell(peer_fit.params, peer_fit.bse))
    estimator = LinearRegression(fit_intercept=bool(has_intercept)).fit(x, y)
    parameters = get_parameters(estimator)[first_index:]
    cells.append(format_correct_digits(parameters, certified["coefficients"]))
    print_row(path.stem, *cells)


def main(data_directory):
    certified_path = data_directory / "certified.json"
    if not certified_path.exists():
        sys.exit(f"{certified_path} does not exist. Pass the directory of the NIST datasets.")
    warnings.simplefilter("ignore")
    print_table_header(
        "Correct digits: worst coefficient / worst standard error",
        "dataset",
        "slopewise",
        "statsmodels",
        "statsmodels QR",
        "scikit-learn",
    )
    for name, certified in json.loads(certified_path.read_text()).items():
        benchmark_dataset(data_directory / f"{name}.csv", certified)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_DATA_DIRECTORY)
