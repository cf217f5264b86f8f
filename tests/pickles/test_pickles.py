"""Pickles hold versioned plain data, and those of every release open."""

import io
import json
import lzma
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from pickles.pickle_samples import SAMPLE_BUILDERS, X, Y, observe_values
from support import raises_error

import slopewise as sw
from slopewise.option_spelling import use_flag_spelling
from slopewise.options import ReadOptions
from slopewise.pickling import STATE_KEY
from slopewise.pickling.codec import PICKLE_VERSION, dump_state, load_state
from slopewise.pickling.stored_types import MODULES_BY_TAG, list_field_names, resolve_tag

DIRECTORY = Path(__file__).parent
STORED_SAMPLES = sorted(DIRECTORY.glob("*/*.pickle.xz"))
PUBLIC_NAMES = {
    *(f"slopewise.{name}" for name in ("Fit", "Model", "Comparison", "LinearRegression")),
    "slopewise.pickling.restore_value",
}

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.errors.SlopewiseWarning")


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.imported_names = set()

    def find_class(self, module, name):
        self.imported_names.add(f"{module}.{name}")
        return super().find_class(module, name)


class EstimatorSubclass(sw.LinearRegression):
    pass


def get_sample_name(path):
    return path.name.split(".")[0]


def read_expected_values(path):
    return json.loads(path.with_name("expected.json").read_text("utf-8"))[get_sample_name(path)]


def approximate(values):
    return [
        pytest.approx(value, rel=1e-9, nan_ok=True) if isinstance(value, float) else value
        for value in values
    ]


def format_sample_id(path):
    return f"{path.parent.name}/{get_sample_name(path)}"


@pytest.mark.slow
@pytest.mark.parametrize("path", STORED_SAMPLES, ids=format_sample_id)
def test_stored_pickle_gives_its_original_values(path):
    sample = pickle.loads(lzma.decompress(path.read_bytes()))
    pickled_again = pickle.loads(pickle.dumps(sample))
    for copy in sample, pickled_again:
        with use_flag_spelling():  # the recorded texts name flags
            actual = observe_values(get_sample_name(path), copy)
        assert actual == approximate(read_expected_values(path))


@pytest.mark.slow
@pytest.mark.parametrize("path", STORED_SAMPLES, ids=format_sample_id)
def test_stored_pickle_opens_in_a_new_process(path, tmp_path):
    script = f"""
import lzma, pickle
sample = pickle.load(lzma.open({str(path)!r}))
assert "Traceback" not in str(sample)
if hasattr(sample, "report"):
    sample.report("report.html")
    assert sample.to_dict()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*/*.joblib")), ids=format_sample_id)
def test_stored_joblib_file_gives_its_original_values(path):
    estimator = joblib.load(path, mmap_mode="r")
    assert type(estimator) is sw.LinearRegression
    assert observe_values("estimator", estimator) == approximate(read_expected_values(path))


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLE_BUILDERS)
def test_new_pickle_names_only_public_classes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = SAMPLE_BUILDERS[name]()
    unpickler = RecordingUnpickler(pickle.dumps(sample))
    copy = unpickler.load()
    assert {name for name in unpickler.imported_names if "slopewise" in name} <= PUBLIC_NAMES
    assert type(copy) is type(sample)
    assert observe_values(name, copy) == approximate(observe_values(name, sample))


def test_field_that_a_record_lacks_takes_its_default():
    state = dump_state(ReadOptions(sheet="a"))
    del state["value"]["query"]
    assert load_state(state) == ReadOptions(sheet="a")


def test_stored_fields_match_the_pickle_version():
    """If this fails, the format has changed: see "Stored objects" in docs/architecture.md."""
    actual = {tag: " ".join(list_field_names(resolve_tag(tag))) for tag in MODULES_BY_TAG}
    assert actual == json.loads((DIRECTORY / f"fields-{PICKLE_VERSION}.json").read_text())


def test_later_pickle_version_is_refused():
    state = sw.fit(X, Y).__getstate__()
    state[STATE_KEY]["version"] += 1
    with raises_error("unsupported_pickle_version", version=PICKLE_VERSION + 1):
        sw.Fit.__new__(sw.Fit).__setstate__(state)


def test_pickle_keeps_subclass_and_user_attributes():
    estimator = EstimatorSubclass().fit(X, Y)
    fit = sw.fit(X, Y)
    estimator.owner = fit.owner = "pricing"
    assert pickle.loads(pickle.dumps(fit)).owner == "pricing"
    copy = EstimatorSubclass.__new__(EstimatorSubclass)
    copy.__setstate__(pickle.loads(pickle.dumps(estimator.__getstate__())))
    assert copy.owner == "pricing"
    np.testing.assert_array_equal(copy.predict(X), estimator.predict(X))


def test_unknown_submodule_still_fails_to_import():
    with pytest.raises(ModuleNotFoundError):
        import slopewise.no_such_module  # noqa: F401
