"""Saving and loading of model files, including old format versions and invalid files."""

import contextlib
import json
import subprocess
import sys
import warnings
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support import (
    HOUSES_CSV,
    MIXED_TYPE_FORMULAS,
    REPOSITORY_ROOT,
    make_mixed_type_frame,
    make_regression_data,
    make_worker_firm_panel,
    raises_error,
)

import slopewise as sw
from slopewise.losses import LOSSES
from slopewise.losses.huber import HuberLoss
from slopewise.model.file import deserialize_model, load_model, serialize_model

VERSION_1 = Path(__file__).with_name("version-1.json")
VERSION_1_RIDGE = VERSION_1.with_name("version-1-ridge.json")
VERSION_2 = VERSION_1.with_name("version-2.json")
VERSION_2_ABSORBED = VERSION_1.with_name("version-2-absorbed.json")
FORMULA = "log(price) ~ poly(area, 2) + sqrt(age + 1) * district"
ROW = {"area": 1650, "age": 8, "district": "hills"}
SPLINE = {"base": "dose", "degree": 3, "is_natural": True, "knots": [0, 1, 2], "number": 1}
INTERVAL = {
    "base": "dose",
    "breaks": [0, 1, 2],
    "is_right_closed": True,
    "number": 1,
    "has_baseline": True,
}


def read_document(path):
    return json.loads(path.read_text("utf-8"))


def read_modified_document(path, keys, value):
    """Return the document at `path`, with `value` at the position that `keys` lead to."""
    document = read_document(path)
    reduce(getitem, keys[:-1], document)[keys[-1]] = value
    return document


@pytest.mark.parametrize("options", [{}, {"formula": FORMULA}, {"missing": "mean", "robust": True}])
def test_loaded_model_predictions_are_bit_identical(tmp_path, options):
    fit = sw.fit(HOUSES_CSV, save=tmp_path / "m.json", **options)
    model = sw.load(tmp_path / "m.json")
    assert np.array_equal(
        model.predict(HOUSES_CSV, interval=0.9), fit.predict(HOUSES_CSV, interval=0.9)
    )
    assert (model.coefficients, model.standard_errors) == (fit.coefficients, fit.standard_errors)
    assert (model.r2, model.aic) == (fit.r2, fit.aic)
    model.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "m.json").read_bytes()


def test_version_1_matches_refitted_model():
    model, fit = sw.load(VERSION_1), sw.fit(HOUSES_CSV, formula=FORMULA)
    assert model.coefficients == approx(fit.coefficients, rel=1e-9)
    assert np.array(model.predict(ROW, interval=0.95)) == approx(
        np.array(fit.predict(ROW, interval=0.95))
    )
    assert "log(price) = " in str(model)


def test_version_1_predictions_are_unchanged_after_resaving(tmp_path):
    old_model = sw.load(VERSION_1_RIDGE)
    old_model.save(tmp_path / "again.json")
    assert "on purpose" not in (tmp_path / "again.json").read_text("utf-8")
    for model in old_model, sw.load(tmp_path / "again.json"):
        assert model.predict(Size="70 m²", City="Köln", Balcony="yes") == [990.6456941427579]
        predictions = model.predict(REPOSITORY_ROOT / "examples" / "rents.csv")
        assert (len(predictions), predictions[0]) == (240, approx(407.98415964068334, rel=1e-14))
        assert "a penalty biases the coefficients on purpose" in str(model)


def test_version_2_restores_schema_weights_and_relations():
    model, row = sw.load(VERSION_2), {"soil": "sand", "water": "dry", "dose": "2,5 kg", "w": 2}
    assert np.ravel(model.predict(row, interval=0.9)) == approx([4.3, -3.22131056, 11.82131056])
    assert np.isnan(model.predict(row | {"dose": 99}))
    with raises_error("model_unit_mismatch", sw.DataError, unit="kg") as raised:
        model.predict(row | {"dose": "2 lb"})
    assert "'kg'" in str(raised.value)
    with raises_error("inestimable_combination", sw.DataError) as raised:
        model.predict(row | {"water": "wet"})
    assert "'sand'" in str(raised.value) and "'wet'" in str(raised.value)


def test_version_2_restores_absorbed_effects(tmp_path):
    panel = make_worker_firm_panel()
    model = sw.load(VERSION_2_ABSORBED)
    fit = sw.fit(panel, "y ~ x | person + firm", cluster="person")
    assert model.predict(panel) == approx(fit.fitted)
    assert model.standard_errors == approx(fit.standard_errors)
    assert (model.within_r2, model.adjusted_r2) == approx((fit.within_r2, fit.adjusted_r2))
    model.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == VERSION_2_ABSORBED.read_bytes()


def test_file_size_is_independent_of_row_count(tmp_path):
    sw.fit(*make_regression_data(50_000), save=tmp_path / "m.json")
    assert (tmp_path / "m.json").stat().st_size < 2_000


@pytest.mark.parametrize("formula", [*MIXED_TYPE_FORMULAS, "y ~ a | g + year"])
def test_serialize_model_round_trips_as_plain_json_data(tmp_path, formula):
    frame = make_mixed_type_frame().query("g != 'r' or not flag")  # the empty cell adds relations
    fit = sw.fit(frame, formula, save=tmp_path / "m.json")
    document = serialize_model(fit._load_complete_model())
    # Comparing the reprs also detects tuples and NumPy scalars.
    assert repr(document) == repr(read_document(tmp_path / "m.json"))
    assert serialize_model(deserialize_model(document)) == document


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_accepts_byte_order_mark(tmp_path, encoding):
    (tmp_path / "m.json").write_text(VERSION_1.read_text("utf-8"), encoding)
    assert sw.load(tmp_path / "m.json").coefficients == sw.load(VERSION_1).coefficients


@pytest.mark.parametrize("name", ["a\udcff", np.str_("a")])
def test_save_preserves_unusual_column_names(tmp_path, name):
    sw.fit({name: [1.5, 2, 4], "y": [1, 3, 4]}, save=tmp_path / "m.json")
    assert sw.load(tmp_path / "m.json").features == (name,)


def test_load_accepts_loss_registered_at_run_time(monkeypatch):
    document = read_document(VERSION_2)
    document |= {"loss": {"name": "custom", "parameter": 2}, "uncertainty": "custom"}
    with raises_error("invalid_model_file", value="custom"):
        deserialize_model(document)
    monkeypatch.setitem(LOSSES, "custom", HuberLoss)
    model = deserialize_model(document)
    assert (model.loss, model.covariance_estimate.reason) == (HuberLoss(2.0), "custom")


@pytest.mark.slow
def test_msgspec_is_imported_only_on_save_or_load():
    code = f"""
import sys, slopewise
from slopewise.model.file import deserialize_model, serialize_model
str(slopewise.fit({str(HOUSES_CSV)!r}))
assert not {{"msgspec", "slopewise.model.document"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("old", "new", "code", "details"),
    [
        ('"version": 1', '"version": 3', "unsupported_model_version", {"version": 3}),
        ("slopewise model", "other", "not_a_model_file", {}),
        ("\n}", "", "model_file_not_json", {}),
        ('"rows": 200', '"rows": ' + "9" * 5_000, "model_file_not_json", {}),
        (
            '"parameters": [',
            '"parameters": [1.0, ',
            "invalid_model_file",
            {"field": "parameters", "value": 9},
        ),
        (
            '"sqrt"',
            '"eval"',
            "invalid_model_file",
            {"field": "terms[2][0].base[0]", "value": "eval"},
        ),
        ('"rss": ', '"rss": NaN, "was": ', "invalid_model_file", {"field": "quality.rss"}),
        ('"terms"', '"turns"', "invalid_model_file", {"field": "terms"}),
    ],
    ids=["newer", "format", "truncated", "huge", "length", "function", "nan", "missing"],
)
def test_load_rejects_invalid_or_newer_file(tmp_path, old, new, code, details):
    path = tmp_path / "m.json"
    path.write_text(VERSION_1.read_text().replace(old, new))
    with raises_error(code, sw.DataError, path=str(path), **details):
        sw.load(path)


def test_load_rejects_absent_or_oversized_file(tmp_path, set_thresholds):
    with raises_error("unreadable_model_file", sw.DataError):
        load_model(tmp_path / "absent.json")
    set_thresholds(max_model_file_bytes=100)
    with raises_error("model_file_too_large", sw.DataError):
        load_model(VERSION_2)


# These also pin the patterns that match msgspec's messages.
@pytest.mark.parametrize(
    ("keys", "value", "expected"),
    [
        (["quality", "rows"], -3, "`quality.rows` must be positive; got -3."),
        (["quality", "rss"], -1.5, "`quality.rss` must be non-negative; got -1.5."),
        (["quality"], {}, "`quality.rows` is missing."),
        (["parameters", 1], np.inf, "`parameters[1]` must be finite; got inf."),
        (["intercept"], "yes", "`intercept` must be of type bool; got 'yes'."),
        (["layouts"], [], "`layouts` must be an array of length at least 1; got []."),
        (
            ["inputs", 2, "range"],
            [1, 2, 3],
            "`inputs[2].range` must be an array of length at most 2; got [1, 2, 3].",
        ),
        (
            ["relations", "rules", 0],
            [0],
            "`relations.rules[0]` must be an array of length at least 3; got [0].",
        ),
        (
            ["terms", 2],
            [{"base": "dose", "exponent": 99, "centre": 0}],
            "`terms[2][0].exponent` must be at most 30; got 99.",
        ),
        (
            ["schema", "columns", "w", "decimal"],
            ";",
            "`schema.columns['w'].decimal` must be a value that the format defines; got ';'.",
        ),
        (
            ["schema", "columns", "w"],
            {"units": "kg"},
            "`schema.columns['w']` must be an object without the key `units`; got {'units': 'kg'}.",
        ),
    ],
)
def test_invalid_field_message_names_field_requirement_and_value(keys, value, expected):
    with pytest.raises(sw.DataError) as raised:
        deserialize_model(read_modified_document(VERSION_2, keys, value), "m.json")
    assert str(raised.value) == f"Invalid model file 'm.json': {expected}"


@pytest.mark.parametrize(
    ("keys", "value", "field"),
    [
        (["version"], 0, "version"),
        (["transform"], "exp", "transform"),
        (["derived"], 2, "derived"),
        (["offset"], "other", "offset"),
        (["polynomials"], {"dose": 2, "x": "2"}, "polynomials['x']"),
        (["inputs", 1, "name"], "soil", "inputs"),
        (["inputs", 0, "rows"], [1], "inputs[0].rows"),
        (["inputs", 0, "spellings"], {"Silt": "silt"}, "inputs[0].spellings['Silt']"),
        (["inputs", 0, "spellings"], {"Sand": 1}, "inputs[0].spellings['Sand']"),
        (["inputs", 2, "range"], None, "inputs[2].range"),
        (["schema", "encoding"], "other", "schema.encoding"),
        (["layouts", 0], ["soil"], "layouts[0]"),
        (["terms", 0], "dose", "terms"),
        (["terms", 2], "soil", "terms[2]"),
        (["terms", 2], [{}], "terms[2][0]"),
        (["terms", 0, 0, "level"], "silt", "terms[0][0].level"),
        (["terms", 2], [{"base": "dose", "exponent": 2, "centre": 1}], "terms[2]"),
        (["terms", 2], [SPLINE | {"base": "other"}], "terms[2][0]"),
        (["terms", 2], [SPLINE | {"degree": 2}], "terms[2][0].degree"),
        (["terms", 2], [SPLINE | {"knots": [1, 1]}], "terms[2][0].knots"),
        (["terms", 2], [SPLINE | {"number": 3}], "terms[2][0].number"),
        (["terms", 2], [INTERVAL | {"breaks": [2, 1]}], "terms[2][0].breaks"),
        (["terms", 2], [INTERVAL | {"number": 3}], "terms[2][0].number"),
        (["relations", "rules", 0, 2], [[1, 1.0]], "relations.rules[0][2][0][0]"),
        (["coefficients", 0], 0, "coefficients"),
        (["loss"], {"name": "other", "parameter": 0}, "loss.name"),
        (["uncertainty"], "other", "uncertainty"),
        (["uncertainty", "root", 1], [1.0], "uncertainty.root[1]"),
        (["uncertainty", "unknown"], [4], "uncertainty.unknown[0]"),
    ],
)
def test_deserialize_model_names_inconsistent_field(keys, value, field):
    with raises_error("invalid_model_file", sw.DataError, field=field):
        deserialize_model(read_modified_document(VERSION_2, keys, value))


@pytest.mark.parametrize("levels", [[1] * 18, ["a"] * 18, [2**64, *range(17)]])
def test_deserialize_model_rejects_invalid_absorbed_levels(levels):
    document = read_modified_document(VERSION_2_ABSORBED, ["absorbed", "firm", "levels"], levels)
    with raises_error("invalid_model_file", sw.DataError) as raised:
        deserialize_model(document)
    assert raised.value.details["field"].startswith("absorbed['firm'].levels")


@pytest.mark.parametrize("key", ["kind", "levels", "effects", "marks"])
@pytest.mark.parametrize(
    "corrupt", [lambda values: values[1:], lambda values: [values[0]] * len(values) + [None], str]
)
def test_load_rejects_corrupt_effects(tmp_path, key, corrupt):
    document = read_document(VERSION_2_ABSORBED)
    entry = document["absorbed"]["firm"]
    entry[key] = corrupt(entry[key] if key != "kind" else [entry[key]])
    (tmp_path / "m.json").write_text(json.dumps(document))
    with raises_error("invalid_model_file", sw.DataError) as raised:
        sw.load(tmp_path / "m.json")
    assert raised.value.details["field"].startswith("absorbed['firm'].")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "row"),
    [(VERSION_1, ROW), (VERSION_2, {"soil": "clay", "water": "wet", "dose": "2,5"})],
)
@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, True, -1, 0, 3, 1e308, 10**400, "", "age", [], {}, [[]]]))
def test_modified_file_gives_working_model_or_data_error(
    tmp_path_factory, sample, row, data, value
):
    document = node = read_document(sample)
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        has_children = isinstance(node[key], list | dict) and node[key]
        if not has_children or data.draw(st.integers(0, 5)) == 0:
            break
        node = node[key]
    node[key] = value
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(document))
    with contextlib.suppress(sw.DataError), warnings.catch_warnings(action="ignore"):
        model = sw.load(path)
        assert str(model) and len(model.predict(row, interval=0.9).prediction) == 1
