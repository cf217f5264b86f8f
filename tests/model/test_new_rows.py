"""New rows are parsed like the training rows, and each gives one prediction or an error."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from support import (
    HOUSES_CSV,
    REPOSITORY_ROOT,
    assert_message,
    make_regression_data,
    raises_error,
    run_cli,
)

import slopewise as sw


def make_stream(lines):
    """Return a text stream of `lines`, in which " / " separates the lines."""
    return io.StringIO(lines.replace(" / ", "\n") + "\n")


def assert_inestimable(model, **row):
    """Assert that `model` rejects the combination of values in `row`, and names each value."""
    with raises_error("inestimable_combination", sw.DataError) as raised:
        model.predict(**row)
    message = str(raised.value)
    assert all(repr(value) in message for value in row.values())


@pytest.fixture
def fit_model(tmp_path):
    """Return a function that fits a model, saves it to m.json and returns the loaded model."""

    def fit_and_load_model(data, *target, **options):
        sw.fit(data, *target, save=tmp_path / "m.json", **options)
        return sw.load(tmp_path / "m.json")

    return fit_and_load_model


def test_predict_reuses_training_decimal_point(fit_model):
    model = fit_model(make_stream("c,y / 0.5,1 / 20.25,40.5 / 600,1200"))
    assert model.predict(make_stream("c / 3.125 / 15.625 / 125 / 250 / 500")) == approx(
        [6.25, 31.25, 250, 500, 1000]
    )
    assert model.predict(make_stream("c;k / 3.125;a / 125;b")) == approx([6.25, 250])
    assert model.predict(make_stream("c;k / 3,125;a / 12,500;b")) == approx([6.25, 25])


@pytest.mark.parametrize("rows", ["c / 2,375", "c\tk / 2,375\ta"])
def test_predict_rejects_thousands_separator_absent_in_training(fit_model, rows):
    with pytest.raises(sw.DataError, match="`decimal="):
        fit_model(make_stream("c\ty / 1\t2.0 / 2\t4.0 / 5\t10.0")).predict(make_stream(rows))


def test_predict_reuses_training_thousands_separator(fit_model):
    model = fit_model(make_stream("area;y / 500;1000,0 / 1.250;2500,0 / 3.000;6000,0"))
    assert model.predict(make_stream("area;k / 1.250;a")) == approx([2500])
    assert model.predict(make_stream("area / 500 / 1.250")) == approx([1000, 2500])
    assert (
        model.predict(make_stream("area,k / 1250.5,a"))
        == model.predict(area=1250.5)
        == approx([2501])
    )
    for rows in make_stream("area / 1.250"), {"area": "1.250"}:
        with raises_error(
            "ambiguous_decimal", sw.DataError, point_value="1.25", comma_value="1250"
        ):
            model.predict(rows)


def test_predict_reuses_training_day_month_order(fit_model):
    model = fit_model(make_stream("day,y / 13/01/1970,12 / 01/02/1970,31 / 01/03/1970,59"))
    assert model.predict(day="02/01/1970") == approx([1])
    assert model.predict(make_stream("day / 02/01/1970 / 01/13/1970")) == approx([31, 12])


def test_predict_reuses_training_missing_codes(fit_model):
    model = fit_model(make_stream("x,y / 1,2 / 99,0 / 2,4 / 3,6"), na=99)
    for rows in make_stream("x / 99 / 2"), {"x": [99, 2]}, [99, 2]:
        assert model.predict(rows) == approx([np.nan, 4], nan_ok=True)


def test_predict_reuses_explicit_training_encoding(fit_model):
    model = fit_model(
        io.BytesIO("k,y\nŁódź,1\nPłock,3\nŁódź,1\n".encode("cp1250")), encoding="cp1250"
    )
    for encoding in "cp1250", "utf-8":
        assert model.predict(io.BytesIO("k\nPłock\n".encode(encoding))) == approx([3])


def test_predict_rejects_different_unit(fit_model):
    model = fit_model(make_stream("w,y / 50 kg,100 / 60 kg,120 / 80 kg,160"))
    for rows in {"w": "70 kg"}, {"w": 70}, {"w": "70"}, make_stream("w / 70kg / 70"):
        assert model.predict(rows) == approx(140)
    for rows in {"w": "150 lb"}, make_stream("w,k / 150 lb,a / 60 kg,b / 70 kg,c"):
        with raises_error("model_unit_mismatch", sw.DataError, unit="kg") as raised:
            model.predict(rows)
        assert "150 lb" in str(raised.value) and "'kg'" in str(raised.value)
    houses = fit_model(HOUSES_CSV)
    row = {"area": "1,650", "bedrooms": 3, "age": 6, "district": "hills"}
    assert houses.predict(row) == houses.predict(row | {"area": 1650})
    for override in {"area": "1.65k"}, {"age": "6 months"}:
        with raises_error("model_unit_mismatch", sw.DataError, unit="") as raised:
            houses.predict(row | override)
        assert "without a unit" in str(raised.value)  # the code does not give the cause


@pytest.mark.parametrize(
    "levels", [["3.10", "3.1", "main"], ["2010-11", "early", "late"], ["NA", "EU", "US"]]
)
def test_predict_matches_levels_verbatim(fit_model, levels):
    model = fit_model(
        make_stream("k,y / " + " / ".join(f"{levels[n % 3]},{n % 3}" for n in range(12)))
    )
    for value, level in enumerate(levels):
        assert model.predict(k=level) == approx([value], abs=1e-9)
        assert model.predict(make_stream(f"k,other / {level},1")) == approx([value], abs=1e-9)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("scenario,a,b / Low,10,10 / High,50,50 / Average,30,30", [20, 100, 60]),
        ("scenario,a,b / A,10,10 / B,20,20 / C,5,5 / Total,35,35", [20, 40, 10, 70]),
        ("k,a,b / A: one,1,1 / B: two,2,2 / C: three,,", [2, 4, np.nan]),
        ("a,b / 10,10 / , / 20,20", [20, np.nan, 40]),
        ("a,b / , / 10,10 / 20,20 / ,", [np.nan, 20, 40, np.nan]),
        ("a,b / 10,10 /  / 20,20 / ", [20, 40]),
        ("a,b / 10,11 / 20,22 / Subtotal,33 / 5,5 / 6,6", [21, 42, np.nan, 10, 12]),
    ],
)
def test_predict_returns_one_value_per_input_row(fit_model, rows, expected):
    model = fit_model({"a": [0, 60, 0], "b": [0, 0, 60], "y": [0, 60, 60]})
    assert model.predict(make_stream(rows)) == approx(expected, nan_ok=True)


@pytest.mark.parametrize("missing_text", ['""', "", "NA"])
def test_predict_counts_missing_value_in_single_column_as_row(fit_model, missing_text):
    model = fit_model({"a": [0, 30], "y": [0, 60]})
    assert model.predict(make_stream(f"a / 10 / {missing_text} / 20")) == approx(
        [20, np.nan, 40], nan_ok=True
    )


def test_predict_skips_and_reports_unpredictable_total_row(fit_model, tmp_path):
    rents = REPOSITORY_ROOT / "examples" / "rents.csv"
    assert len(fit_model(rents).predict(rents)) == 240
    assert "line 244" in run_cli("predict", tmp_path / "m.json", rents).stderr


@pytest.mark.parametrize("names", [["0", "1", "2"], ["2022", "2023"]])
@pytest.mark.parametrize("order", [1, -1])
def test_predict_matches_numeric_column_names_by_name(fit_model, names, order):
    x, y = make_regression_data(20, len(names))
    frame = pd.DataFrame(x.round(), columns=names)
    model = fit_model(frame, y)
    csv_text = frame[names[::order]].astype(int).to_csv(index=False)
    assert model.predict(io.StringIO(csv_text)) == approx(model.predict(frame))


@pytest.mark.parametrize("sand", ["sand", "a sand"])
@pytest.mark.parametrize("wet", ["wet", "a wet"])
def test_predict_rejects_inestimable_level_combination(fit_model, sand, wet):
    combinations = [
        ("clay", "dry"),
        ("clay", wet),
        ("loam", "dry"),
        ("loam", wet),
        (sand, "dry"),
    ] * 3
    frame = pd.DataFrame(combinations, columns=["soil", "water"]).assign(y=np.arange(15) ** 2)
    model = fit_model(frame, formula="y ~ soil * water")
    assert model.predict(frame) == approx(frame.groupby(["soil", "water"]).y.transform("mean"))
    other_models = (
        fit_model(frame, formula="y ~ soil * water", ridge=0.1),
        fit_model(frame[:5], formula="y ~ soil * water"),
    )
    for candidate in model, *other_models:
        assert np.isfinite(candidate.predict(frame)).all()
        assert_inestimable(candidate, soil=sand, water=wet)
    assert np.isfinite(fit_model(frame, formula="y ~ soil + water").predict(soil=sand, water=wet))


@pytest.mark.parametrize("formula", ["y ~ g + z", "y ~ z + g"])
def test_predict_rejects_number_inconsistent_with_level(fit_model, formula):
    model = fit_model({"g": [*"pqr"] * 3, "z": [1, 2, 5] * 3, "y": np.arange(9)}, formula=formula)
    assert model.predict(g="r", z=5) == approx([5])
    assert_inestimable(model, g="r", z=1)


def test_predict_checks_excluded_category_when_present(fit_model):
    cities = {"Oslo": "NO", "Bergen": "NO", "Rome": "IT"}
    frame = pd.DataFrame([*cities.items()] * 3, columns=["city", "land"]).assign(y=np.arange(9))
    model = fit_model(frame)
    assert model.features == ("city",)
    assert model.predict(city="Rome") == model.predict(city="Rome", land="IT") == approx([5])
    assert_inestimable(model, city="Rome", land="NO")


def test_prediction_interval_uses_new_row_weight(fit_model, tmp_path):
    x, y = make_regression_data(50, 1)
    weights = np.random.default_rng(0).uniform(8_000, 12_000, 50)
    model = fit_model({"x": x[:, 0], "w": weights, "y": y}, weights="w")
    reference = sm.WLS(y, sm.add_constant(x), weights).fit()

    def compute_expected_bounds(weights):
        return approx(
            reference.get_prediction(sm.add_constant(x), weights=weights).conf_int(obs=True)
        )

    def predict_bounds(*rows, **options):
        return np.column_stack(model.predict(*rows, interval=0.95, **options)[1:])

    assert predict_bounds({"x": x[:, 0], "w": weights}) == compute_expected_bounds(weights)
    assert predict_bounds(x, weights=weights) == compute_expected_bounds(weights)
    assert predict_bounds({"x": x[:, 0]}, weights=weights) == compute_expected_bounds(weights)
    mean_weight = np.exp(np.log(weights).mean())
    with pytest.warns(sw.SlopewiseWarning) as caught:
        assert predict_bounds(x) == compute_expected_bounds(np.full(50, mean_weight))
    message = caught[0].message.args[0]
    assert_message(message, "missing_weights", rows=50, name="w", weight=approx(mean_weight))
    assert (
        f"weight {mean_weight:.6g}"
        in run_cli("predict", tmp_path / "m.json", f"x={x[0, 0]}", "--interval", 0.9).stderr
    )
