"""`GroupedFit`: its predictions, file, pickle, summary and figure, in Python and the command."""

import io
import json
import pickle
import warnings

import numpy as np
import polars as pl
import pytest
from grouped.stores import assert_same_model, make_store_frame
from support import assert_message, raises_error, run_cli

import slopewise as sw
from slopewise.model.file import deserialize_model, serialize_model
from slopewise.model.grouped.grouped_model import GroupedModel, build_template
from slopewise.model.grouped.keys import GroupKeys
from slopewise.plotting.charts.groups import build_group_coefficients_figure

FRAME = make_store_frame()
FORMULA = "log(y) ~ x + poly(z, 2) + promo + kind"
WITH_SMALL_GROUP = pl.concat([FRAME, FRAME[:1].with_columns(store=pl.lit(9, pl.Int64))])


def fit_stores(frame=FRAME, **options):
    return sw.fit_groups(frame, FORMULA, by="store", **options)


def predict_with_warning(model, rows, **options):
    """Return the predictions, and the message of the only warning."""
    with pytest.warns(sw.SlopewiseWarning) as records:
        predictions = model.predict(rows, **options)
    (record,) = records
    assert record.filename == __file__
    return predictions, record.message.args[0]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"robust": True}, {"cluster": "week"}])
@pytest.mark.parametrize("mean", [False, True])
def test_intervals_equal_those_of_separate_fits(options, mean):
    actual = np.array(fit_stores(**options).predict(FRAME, interval=0.9, mean=mean))
    for store in range(6):
        rows = FRAME.filter(store=store)
        expected = sw.fit(rows, FORMULA, **options).predict(rows, interval=0.9, mean=mean)
        np.testing.assert_allclose(actual[:, FRAME["store"].to_numpy() == store], expected, 1e-9)


def test_smearing_is_refused():
    with raises_error("no_smearing_moments"):
        fit_stores().predict(FRAME, retransform="mean")


def test_intervals_of_penalized_groups_are_refused():
    with raises_error("no_intervals"):
        fit_stores(ridge=1).predict(FRAME, interval=0.9)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}])
def test_unseen_group_follows_policy(options):
    fits = fit_stores(**options)
    rows = FRAME[:2].with_columns(store=pl.Series([77, 0]), kind=pl.lit("fresh"))
    with raises_error("unseen_group"):
        fits.predict(rows)
    predictions, message = predict_with_warning(fits, rows, unseen="blank")
    assert_message(message, "unseen_rows_blank")
    assert "77" in message and np.isnan(predictions).tolist() == [True, False]

    predictions, message = predict_with_warning(fits, rows, unseen="average")
    with warnings.catch_warnings(action="ignore"):
        logs = [np.log(model.predict(rows[:1], unseen="average")[0]) for model in fits.values()]
    expected = np.exp(np.average(logs, weights=fits.statistics()["rows_used"]))
    assert predictions[0] == pytest.approx(expected, rel=1e-12)


def test_level_absent_from_group_follows_policy():
    fits, rows = fit_stores(), FRAME[:1].with_columns(store=2, kind=pl.lit("tinned"))
    with raises_error("unseen_level"):
        fits.predict(rows)
    assert np.isnan(predict_with_warning(fits, rows, unseen="blank")[0])
    separate_fit = sw.fit(FRAME.filter(store=2), FORMULA)
    expected = predict_with_warning(separate_fit, rows, unseen="average")[0]
    np.testing.assert_allclose(predict_with_warning(fits, rows, unseen="average")[0], expected)


def test_failed_group_is_blank_unless_policy_is_given():
    fits = fit_stores(WITH_SMALL_GROUP)
    predictions, message = predict_with_warning(fits, WITH_SMALL_GROUP)
    assert_message(message, "failed_group_rows")
    assert np.flatnonzero(np.isnan(predictions)).tolist() == [len(FRAME)]
    assert np.isfinite(predict_with_warning(fits, WITH_SMALL_GROUP, unseen="average")[0]).all()
    with raises_error("failed_group"):
        fits.predict(WITH_SMALL_GROUP, unseen="error")


def test_missing_value_is_blank_only_if_group_needs_it():
    rows = {"store": [None, 0, 3], "x": [0, 0, 0], "z": [2, 2, 2], "promo": [0, None, None]}
    predictions = fit_stores().predict(rows | {"kind": ["fresh"] * 3})
    assert np.isnan(predictions).tolist() == [True, True, False]


def test_extrapolation_is_judged_by_group():
    frame = FRAME.with_columns(pl.col("x") + 100 * pl.col("store"))
    fits = sw.fit_groups(frame, "y ~ x", by="store")
    assert np.isfinite(fits.predict(store=3, x=300))
    assert_message(predict_with_warning(fits, {"store": 0, "x": 300})[1], "extrapolation")


def test_matrix_columns_keep_their_positions():
    matrix, y = FRAME["x", "store", "z"].to_numpy(), FRAME["y"].to_numpy()
    fits = sw.fit_groups(matrix, y, by="x2")
    expected = sw.fit_groups(FRAME, "y ~ x + z", by="store").predict(FRAME)
    np.testing.assert_allclose(fits.predict(matrix), expected)
    mask = matrix[:, 1] == 4
    np.testing.assert_allclose(fits[4].predict(matrix[mask][:, [0, 2]]), expected[mask])


@pytest.mark.parametrize("options", [{}, {"ridge": 1}, {"absorb": "week"}, {"loss": "quantile"}])
def test_file_and_pickle_restore_every_model(tmp_path, options):
    fits = fit_stores(WITH_SMALL_GROUP, **options)
    fits.save(tmp_path / "model.json")
    for restored in sw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fits)):
        assert isinstance(restored, sw.GroupedFit) and str(restored) == str(fits)
        assert restored.table().equals(fits.table())
        assert restored.statistics().equals(fits.statistics())
        np.testing.assert_array_equal(restored.predict(FRAME), fits.predict(FRAME))
    fits[1].save(tmp_path / "store.json")
    assert_same_model(sw.load(tmp_path / "store.json"), fits[1], rtol=0)


def iter_mutations(value):
    """Yield copies of the JSON `value` in which one part is removed or replaced."""
    yield from (None, -1, 0, 10**6, "kind", [], {}, True)
    if isinstance(value, dict):
        for key, item in value.items():
            if key != "template":
                yield from (value | {key: mutation} for mutation in iter_mutations(item))
    elif isinstance(value, list) and value:
        yield value[1:]
        yield from ([mutation, *value[1:]] for mutation in iter_mutations(value[0]))


@pytest.mark.slow
def test_damaged_file_raises_data_error_or_still_predicts():
    document = serialize_model(fit_stores(WITH_SMALL_GROUP)._model)
    for mutation in iter_mutations(document):
        try:
            fits = sw.GroupedFit(deserialize_model(mutation))
            with warnings.catch_warnings(action="ignore"):
                fits.predict(FRAME[:20], unseen="average", interval=0.9)
                str(fits), [repr(model) for model in fits.values()]
        except sw.DataError as error:
            assert error.code


def test_models_by_target_predict_a_column_each(tmp_path):
    expected = {name: sw.fit(FRAME, f"{name} ~ x + kind") for name in ("z", "y")}
    first = expected["z"]._model
    grouped_model = GroupedModel(
        keys=GroupKeys.from_targets(list(expected)),
        template=build_template(first.design, first.loss, first.layouts, len(FRAME), first.ranges),
        row_counts=np.full(2, len(FRAME)),
        models=dict(enumerate(fit._model for fit in expected.values())),
        is_by_target=True,
    )
    sw.GroupedFit(grouped_model).save(tmp_path / "model.json")
    fits = sw.load(tmp_path / "model.json")
    assert list(fits) == ["z", "y"] and fits.table().columns[0] == "target"
    columns = [fit.predict(FRAME) for fit in expected.values()]
    np.testing.assert_array_equal(fits.predict(FRAME), np.column_stack(columns))


@pytest.mark.slow
def test_figure_shows_sorted_coefficients_with_intervals(tmp_path):
    fits = fit_stores()
    expected = fits.table().filter(term="x").sort("coefficient")
    (chart,) = build_group_coefficients_figure(fits._model, "x").panels
    marks = {mark.style: mark for mark in chart.marks}
    assert chart.y.category_labels == tuple(map(str, expected["store"]))
    np.testing.assert_array_equal(marks["marker"].x, expected["coefficient"])
    np.testing.assert_array_equal(marks["line"].x.reshape(-1, 3)[:, :2], expected["lower", "upper"])
    fits.plot("x", tmp_path / "x.svg")
    assert (tmp_path / "x.svg").stat().st_size
    with raises_error("term_not_found"):
        fits.plot("price")


def test_figure_leaves_out_models_with_another_baseline():
    fits = fit_stores()
    (chart,) = build_group_coefficients_figure(fits._model, "kind[T.tinned]").panels
    assert sorted(chart.y.category_labels) == ["0", "3", "4", "5"]


def test_summary_of_many_groups_gives_quartiles():
    fits = sw.fit_groups(make_store_frame(2000, 50), "y ~ x", by="store")
    line = next(line for line in str(fits).splitlines() if line.split()[:1] == ["x"])
    slopes = [model.coefficients["x"] for model in fits.values()]
    values = [float(text.replace("−", "-")) for text in line.split()[1:]]
    np.testing.assert_allclose(values, np.quantile(slopes, np.linspace(0, 1, 5)), rtol=1e-5)


@pytest.mark.slow
def test_command_fits_saves_and_predicts(tmp_path):
    rows_path, model_path = tmp_path / "rows.csv", tmp_path / "model.json"
    WITH_SMALL_GROUP.write_csv(rows_path)
    expected = fit_stores(WITH_SMALL_GROUP)
    arguments = "fit", rows_path, "--formula", FORMULA, "--by", "store"
    result = run_cli(*arguments, "--save", model_path, "--figures", tmp_path / "figures")
    assert result.exit_code == 0 and "6 models of log(y), by store" in result.stdout
    assert "No model for 9" in result.stdout and (tmp_path / "figures/coefficients.png").exists()

    records = json.loads(run_cli(*arguments, "--json").stdout)["models"]
    assert records[4]["group"] == {"store": 4} and records[-1]["coefficients"] is None
    assert records[4]["coefficients"] == pytest.approx(expected[4].coefficients)
    assert records[4]["standard_errors"] == pytest.approx(expected[4].standard_errors)

    output = pl.read_csv(io.StringIO(run_cli("predict", model_path, rows_path).stdout))
    np.testing.assert_allclose(output["prediction"][:-1], expected.predict(FRAME))
    row = "x=0", "z=2", "promo=0", "kind=fresh"
    assert run_cli("predict", model_path, "store=4", *row).stdout.startswith("median of y = ")
    assert "--unseen" in run_cli("predict", model_path, "store=77", *row).stderr
    assert run_cli("predict", model_path, "store=77", *row, "--unseen", "average").exit_code == 0
    result = run_cli("export", model_path)
    assert result.exit_code == 1 and "Traceback" not in result.stderr


@pytest.mark.parametrize("options", [{}, {"ridge": 1}, {"positive": True}])
def test_summary_mentions_standard_errors_only_if_table_has_them(options):
    fits = sw.fit_groups(FRAME, "y ~ x", by="store", **options)
    assert fits.table()["standard_error"].is_not_null().any() == (not options)
    assert ("standard error" in str(fits)) == (not options)


def test_smearing_error_of_one_group_advises_single_model():
    rows = FRAME.filter(store=0)
    with pytest.raises(sw.DataError, match="as a single model"):
        fit_stores()[0].predict(rows, retransform="mean")
    assert np.isfinite(sw.fit(rows, FORMULA).predict(rows, retransform="mean")).all()


@pytest.mark.parametrize("store_count", [2, 10])
def test_summary_of_few_groups_with_many_terms_has_column_for_each(store_count):
    fits = sw.fit_groups(make_store_frame(600, store_count), "y ~ x + z + w + kind", by="store")
    rows = [line.split() for line in str(fits).splitlines() if line.startswith("  ")]
    labels = [cell for row in rows if row[0] == "store" for cell in row[1:]]
    slopes = [float(cell) for row in rows if row[0] == "x" for cell in row[1:]]
    assert labels == list(map(str, fits))
    np.testing.assert_allclose(slopes, [m.coefficients["x"] for m in fits.values()], rtol=1e-5)


def test_python_summary_reports_skipped_checks_without_cli_flags():
    by_group = " ".join(str(sw.fit_groups(FRAME, "y ~ x", by="store")).split())
    by_target = " ".join(str(sw.fit_targets(FRAME["x", "y", "z"], ["y", "z"])).split())
    assert "where=" in by_group and "one target" in by_target
    for text in by_group, by_target:
        assert "were not run" in text and "table()" in text and "--" not in text


def test_cli_summary_advises_working_commands(tmp_path):
    FRAME.write_csv(rows_path := tmp_path / "rows.csv")
    arguments, model_path = ("fit", rows_path, "-y", "y"), tmp_path / "model.json"
    text = " ".join(run_cli(*arguments, "--by", "store", "--save", model_path).stdout.split())
    assert "--where instead of --by" in text and "slopewise table MODEL" in text
    assert "Standard errors" in run_cli("table", model_path).stdout
    assert run_cli(*arguments, "--where", "store == 0").exit_code == 0


def test_only_single_fit_has_standardised_coefficients():
    assert fit_stores().table()["standardised"].is_null().all()
    assert sw.fit(FRAME, FORMULA, where="store == 0").table()["standardised"].is_not_null().any()
