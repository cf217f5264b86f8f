"""Peers that run in another process: under an older Python, or in R.

PEER_PYTHON names an interpreter that has the packages of peer-requirements.txt. RSCRIPT names R's
`Rscript`, if it is not on the PATH. A missing peer is reported as not installed; a peer that fails
ends the benchmark.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import Timing

WORKER_SCRIPT = Path(__file__).with_name("peer_worker.py")
R_PACKAGE_MISSING_STATUS = 3
R_PRELUDE = """
if (!requireNamespace("{package}", quietly = TRUE)) quit(status = {missing_status})
arguments <- commandArgs(TRUE)
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), {row_count})
arguments <- arguments[-1]
"""


class PeerWorker:
    """A client of peer_worker.py. Without a `process`, it has no installed peers."""

    def __init__(self, process=None):
        self._process = process
        self.installed_peers = self._read_reply() if process else []

    def load_data(self, **data):
        """Copy NumPy arrays or pandas frames to the worker, as keywords for its fit functions.

        Dtypes, memory order and categories are preserved. The copy is never timed.
        """
        if not self.installed_peers:
            return
        with tempfile.TemporaryDirectory() as directory:
            for name, value in data.items():
                if isinstance(value, np.ndarray):
                    np.save(Path(directory, f"{name}.npy"), value)
                else:
                    value.to_feather(Path(directory, f"{name}.feather"), compression="uncompressed")
            self._call_method("load_data", directory=directory)

    def make_timer(self, function_name, **options):
        """Return a timer, as `harness.make_timer` does, for a fit function of peer_worker.py."""

        def run_timer(budget_seconds):
            seconds, result = self._call_method(
                "time_fit",
                function_name=function_name,
                options=options,
                budget_seconds=budget_seconds,
            )
            return Timing(seconds, result)

        return run_timer

    def _call_method(self, method, **arguments):
        request = json.dumps({"method": method, "arguments": arguments})
        print(request, file=self._process.stdin, flush=True)
        return self._read_reply()

    def _read_reply(self):
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"The PEER_PYTHON worker exited with status {self._process.wait()}.")
        return json.loads(line)


@contextmanager
def start_peer_worker():
    """Yield a `PeerWorker` whose process lives until the block ends, if PEER_PYTHON is set."""
    interpreter = os.environ.get("PEER_PYTHON")
    if not interpreter:
        yield PeerWorker()
        return
    if not shutil.which(interpreter):
        sys.exit(f"PEER_PYTHON must name a Python interpreter; got {interpreter!r}.")
    # -E ignores PYTHONPATH, which is meant for our interpreter.
    command = [interpreter, "-E", WORKER_SCRIPT]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield PeerWorker(process)


def time_r_script(package, script, matrix, *arguments):
    """Run the R `script`, and return its `Timing`, or None if R or `package` is not installed.

    The script receives `matrix` as `values`, and `arguments` as strings. It must print its best
    time in seconds, followed by the numbers of its result.
    """
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if not rscript:
        return None
    prelude = R_PRELUDE.format(
        package=package, missing_status=R_PACKAGE_MISSING_STATUS, row_count=len(matrix)
    )
    with tempfile.TemporaryDirectory() as directory:
        script_path = Path(directory, "fit.R")
        script_path.write_text(prelude + script)
        data_path = Path(directory, "values.bin")
        np.asarray(matrix, np.float64).T.tofile(data_path)  # R's matrices are column-major.
        command = [rscript, script_path, data_path, *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode == R_PACKAGE_MISSING_STATUS:
        return None
    if process.returncode:
        sys.exit(f"The {package} script exited with status {process.returncode}:\n{process.stderr}")
    seconds, *numbers = map(float, process.stdout.split())
    return Timing(seconds, np.array(numbers))
