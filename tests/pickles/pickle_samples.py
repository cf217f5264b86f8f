"""Objects that users pickle, and the values to compare after loading them.

To add the samples of a release, run this with that release installed, in an empty directory, and
copy the directory that it writes to here: `python pickle_samples.py version-1`.
"""

import json
import lzma
import pickle
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

import slopewise as sw

ROW_COUNT = 40


def make_frame():
    index = np.arange(ROW_COUNT)
    frame = pd.DataFrame(
        {
            "x": 3 + (index * 7 % 11) / 2,
            "z": 1 + (index * 5 % 17) / 3,
            "g": [f"g{value % 3}" for value in index],
            "firm": index % 8,
            "w": 1 + index % 2,
            "day": pd.date_range("2024-01-01", periods=ROW_COUNT),
        }
    )
    return frame.assign(y=20 + 2 * frame.x - frame.z + (frame.g == "g1") + (index**2 % 13) / 5)


FRAME = make_frame()
X, Y = FRAME[["x", "z"]].to_numpy(), FRAME.y.to_numpy()
WIDE_X = sparse.eye_array(ROW_COUNT, 2_600, format="csr")


def fit_diverging():
    try:
        sw.fit(X, Y, solver="gd", learning_rate=5)
    except sw.DivergenceError as error:
        return error.fit


def fit_file():
    FRAME.assign(x=FRAME.x.mask(FRAME.index == 3)).to_csv("table.csv", index=False, sep=";")
    return sw.fit("table.csv", "y ~ x + g + day", missing="fill", lang="zh")


def load_saved_model():
    sw.fit(FRAME, "log(y) ~ poly(x, 2) + g").save("model.json")
    return sw.load("model.json")


def check_history():
    fit = sw.fit(X, Y, solver="gd", iterations=5)
    return fit.check(loss=fit.history.loss)


SAMPLE_BUILDERS = {
    "fit-file": fit_file,
    "fit-terms": lambda: sw.fit(FRAME, "y ~ bs(x, df=3) + cut(z, 2) + I(g == 'g1')", robust=True),
    "fit-dependent": lambda: sw.fit(FRAME, "y ~ x + I(2 * x) + g", cv_groups="firm", cv=4),
    "fit-absorbed": lambda: sw.fit(FRAME, "y ~ x + z | firm + g", weights="w", cluster="firm"),
    "fit-quoted": lambda: sw.fit(FRAME.astype({"firm": str}), "y ~ x | firm + g"),
    "fit-ridge": lambda: sw.fit(FRAME, "y ~ x + z", ridge="cv", test_size=0.2),
    "fit-huber": lambda: sw.fit(X, Y, loss="huber", solver="gd"),
    "fit-quantile": lambda: sw.fit(FRAME[:30], "y ~ x", loss="quantile", test=FRAME[30:]),
    "fit-time": lambda: sw.fit(FRAME, "y ~ x", cv_time="day", solver="adam", batch_size=8),
    "fit-diverged": fit_diverging,
    "fit-wide": lambda: sw.fit(WIDE_X, Y, ridge=0.1),
    "model": load_saved_model,
    "comparison": lambda: sw.compare(FRAME, ["y ~ x", "y ~ x + z"]),
    "estimator": lambda: sw.LinearRegression().fit(X[:30], Y[:30]),
    "estimator-multi": lambda: sw.LinearRegression(ridge=0.1).fit(X, np.c_[Y, -Y]),
    "descent": lambda: sw.fit(X, Y).descent,
    "selection": lambda: sw.fit(X, Y, lasso="cv").selection,
    "intervals": lambda: sw.fit(X, Y).predict(X[:2], interval=0.9),
    "effects": lambda: sw.fit(FRAME, "y ~ x | firm").effects,
    "assessment": lambda: sw.fit(FRAME, "y ~ z").assessment,
    "history-check": check_history,
}


def observe_values(name, sample):
    """Return a flat list of the documented values of `sample`."""
    match name.split("-")[0]:
        case "fit" | "model":
            rows = WIDE_X if "wide" in name else FRAME if sample.features[0] == "x" else X
            values = [sample.intercept, sample.r2, *sample.predict(rows[:3])]
            values += (sample.standard_errors or {}).values()
            if name == "model":
                return values
            values += [sample.assessment.level, sample.rows_read, sample.train.mae, sample.ridge]
            values += [sample.cv and sample.cv.rmse, sample.test and sample.test.rmse]
            values += [sample.descent and sample.descent.loss, len(sample.notes), *sample.plots]
            return values + [finding.text for finding in sample.assessment.findings]
        case "comparison":
            return [value for fit in sample for value in (fit.formula, fit.cv.rmse)]
        case "estimator":
            values = [*sample.predict(X[:2]).ravel(), np.ravel(sample.loss_history_[0])[0]]
            targets = np.c_[Y, -Y] if "multi" in name else Y
            return [*values, *sample.partial_fit(X[30:], targets[30:]).coef_.ravel()]
        case "descent":
            return [sample.rule, sample.learning_rate, sample.suggested_rate, *sample.theta]
        case "selection":
            return [*sample.strengths[:2], *sample.rmse[:2]]
        case "intervals":
            return [*sample.prediction, *sample.lower, *sample.upper]
        case "effects":
            return [sample["firm"][3], *sample["firm"]]
        case "assessment":
            return [sample.level, *(finding.kind for finding in sample.findings)]
        case "history":
            return [bool(sample), sample.first_step]


def write_samples(directory):
    directory.mkdir()
    expected = {}
    for name, build_sample in SAMPLE_BUILDERS.items():
        content = pickle.dumps(build_sample())
        (directory / f"{name}.pickle.xz").write_bytes(lzma.compress(content))
        expected[name] = observe_values(name, pickle.loads(content))
    joblib.dump(SAMPLE_BUILDERS["estimator"](), directory / "estimator.joblib")
    lines = [
        f' "{name}": {json.dumps(values, ensure_ascii=False)}' for name, values in expected.items()
    ]
    (directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sw.SlopewiseWarning)
    write_samples(Path(sys.argv[1]))
