"""Run each benchmark in its own process, and print the results as Markdown.

Usage: python benchmarks/run.py [NAME ...]
"""

import os
import subprocess
import sys
from pathlib import Path

DEFAULT_BENCHMARKS = [
    "accuracy",
    "calibration",
    "fitting",
    "small_inputs",
    "categories",
    "panels",
    "groups",
    "solvers",
    "cross_validation",
    "quantile",
    "targets",
    "analysis",
    "large_files",
    "many_files",
    "report",
    "cluster",
    "sweep",
]


def main(names):
    # OPENBLAS_* variables could pin BLAS to an older processor's kernels, for the peers too.
    environment = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has cached bytecode.
    scripts = [Path(__file__).with_name(f"{name}.py") for name in names]
    processes = [subprocess.run([sys.executable, script], env=environment) for script in scripts]
    sys.exit(any(process.returncode for process in processes))


if __name__ == "__main__":
    main(sys.argv[1:] or DEFAULT_BENCHMARKS)
