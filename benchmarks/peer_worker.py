"""The process that times the peers with no build for our Python. `peers.PeerWorker` starts it.

It runs under PEER_PYTHON, so it and `harness` must be valid Python 3.14, without slopewise.

The protocol is one JSON value per line. The worker first writes the names of the installed peers.
It then answers each `{"method": ..., "arguments": ...}` by calling that method of `Session`. An
exception ends the process, with its traceback on stderr.
"""

import json
import os
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from harness import get_parameters, time_function

INSTALLED_PEERS = []
if find_spec("glum"):
    from glum import GeneralizedLinearRegressor

    INSTALLED_PEERS.append("glum")
if find_spec("sklearnex"):
    from sklearnex.linear_model import LinearRegression

    INSTALLED_PEERS.append("scikit-learn-intelex")


def fit_intelex(x, y):
    return get_parameters(LinearRegression().fit(x, y))


def fit_glum(x, y):
    return get_parameters(GeneralizedLinearRegressor(family="normal", alpha=0).fit(x, y))


def fit_glum_frame(frame, formula, with_errors):
    """Fit column "y" of `frame`. Return the slopes and, if `with_errors`, their variances."""
    model = GeneralizedLinearRegressor(
        family="normal", alpha=0, drop_first=True, formula=formula, robust=False
    )
    if formula:
        model.fit(frame, store_covariance_matrix=with_errors)
    else:
        model.fit(frame.drop(columns="y"), frame["y"], store_covariance_matrix=with_errors)
    variances = model.covariance_matrix_.diagonal()[1:] if with_errors else None
    return {"slopes": model.coef_, "variances": variances}


FIT_FUNCTIONS = {fit.__name__: fit for fit in (fit_intelex, fit_glum, fit_glum_frame)}


class Session:
    """The loaded data, and the methods that a request may call."""

    def __init__(self):
        self.data = {}

    def load_data(self, directory):
        """Replace the data with the files in `directory`, each under its stem."""
        self.data.clear()
        for path in Path(directory).iterdir():
            self.data[path.stem] = np.load(path) if path.suffix == ".npy" else pd.read_feather(path)

    def time_fit(self, function_name, options, budget_seconds):
        """Return the `Timing` of a fit function, given the data and `options` as keywords."""
        fit = FIT_FUNCTIONS[function_name]
        return time_function(lambda: fit(**self.data, **options), budget_seconds)


def main():
    warnings.simplefilter("ignore")
    # Reserve stdout for replies. Whatever a library prints goes to stderr instead.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send_reply(value):
        print(json.dumps(value, default=np.ndarray.tolist), file=replies, flush=True)

    send_reply(INSTALLED_PEERS)
    session = Session()
    for line in sys.stdin:
        request = json.loads(line)
        send_reply(getattr(session, request["method"])(**request["arguments"]))


if __name__ == "__main__":
    main()
