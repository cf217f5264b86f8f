"""Each group's model equals a separate fit on its rows, however the groups are solved."""

import datetime

import mpmath
import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from grouped.stores import assert_matches_separate_fits, assert_same_model, make_store_frame
from support import assert_message, find_messages, raises_error

import slopewise as sw

FRAME = make_store_frame()
BASE = "y ~ x + z + promo + kind"
BATCHED_CASES = [
    (BASE, {}),
    (BASE, {"weights": "w"}),
    (BASE, {"ridge": 0.3}),
    (BASE, {"ridge": 0.3, "scale": "minmax", "weights": "w"}),
    (BASE, {"ridge": 1e-9, "scale": "none", "scale_target": True}),
    (BASE, {"robust": True}),
    (BASE, {"errors": "hc0", "weights": "w"}),
    (BASE, {"errors": "hc1"}),
    (BASE, {"errors": "hc2", "weights": "w"}),
    ("y ~ 0 + x + kind", {"robust": True}),
    ("y ~ 0 + x + promo", {"ridge": 0.1}),
    ("y ~ 1", {}),
    ("log(y) ~ log(z) + x * kind + offset(x / 10)", {"weights": "w"}),
    ("I(y / z) ~ poly(z, 3) + C(week)", {}),
    ("y", {"features": ["x", "z"], "degree": 2}),
    ("y", {"categorical": "week"}),
]
SEPARATE_CASES = [
    (BASE, {"lasso": 0.05}),
    (BASE, {"ridge": "cv", "cv": 3}),
    (BASE, {"loss": "huber"}),
    (BASE, {"cluster": "week"}),
    (BASE, {"errors": "hac", "lags": 2}),
    (BASE, {"absorb": "week"}),
    ("y ~ x", {"learning_rate": 0.1, "iterations": 300}),
    ("y ~ bs(z, df=4) + scale(x)", {}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "options"), BATCHED_CASES)
def test_batched_groups_equal_separate_fits(target, options):
    fits = sw.fit_groups(FRAME, target, by="store", **options)
    assert_matches_separate_fits(fits, FRAME, target, **options)
    assert not fits._model.models


@pytest.mark.slow
@pytest.mark.parametrize(("target", "options"), SEPARATE_CASES)
def test_other_options_are_fitted_group_by_group(target, options):
    fits = sw.fit_groups(FRAME, target, by="store", **options)
    assert_matches_separate_fits(fits, FRAME, target, **options)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_table_matches_statsmodels(cov_type):
    options = {"weights": "w", "robust": cov_type == "HC3"}
    table = sw.fit_groups(FRAME, "y ~ x + z", by="store", **options).table(0.9)
    assert table.columns == ["store", *sw.fit(FRAME, "y ~ x").table().columns]
    for store, rows in FRAME.to_pandas().groupby("store"):
        expected = smf.wls("y ~ x + z", rows, weights=rows.w).fit(cov_type=cov_type, use_t=True)
        actual = table.filter(store=store).drop("store", "term", "standardised").to_numpy()
        columns = expected.params, expected.bse, expected.tvalues, expected.pvalues
        np.testing.assert_allclose(
            actual, np.column_stack([*columns, expected.conf_int(0.1)]), 1e-8
        )


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"ridge": 1e-7}, {"weights": "w"}])
def test_distant_means_and_nearly_dependent_columns_keep_nine_digits(options):
    rng = np.random.default_rng(1)
    store = rng.permutation(np.arange(400) % 10)
    x = rng.normal(size=400)
    z = x + 10.0**-store * rng.normal(size=400)
    y = 1 + 2 * x - z + 10.0 ** -(store % 4 * 2) * rng.normal(size=400)
    offsets = np.array([1e9, -1e6, 0, 1e3, 0, 0, 10, 0, 0, 0])[store]
    columns = {"x": x + offsets, "z": z, "w": rng.lognormal(0, 3, 400), "y": y + offsets}
    frame = pl.DataFrame({"store": store, **columns})
    fits = sw.fit_groups(frame, "y ~ x + z", by="store", **options)
    for key, model in fits.items():
        assert_same_model(model, sw.fit(frame.filter(store=key), "y ~ x + z", **options))
    assert len(fits) == 10 and len(fits._model.stack) >= 2


def test_preconditioned_pass_matches_exact_arithmetic():
    rng = np.random.default_rng(2)
    x = rng.normal(size=60)
    features = np.column_stack([x + 1e7, x + 1e-3 * rng.normal(size=60)])
    y, groups = x + 0.1 * rng.normal(size=60), np.arange(60) % 2
    fits = sw.fit_groups(features, y, by=groups)
    assert not fits._model.models
    with mpmath.workdps(60):
        for key, model in fits.items():
            rows = mpmath.matrix(np.column_stack([np.ones(30), features[groups == key]]).tolist())
            solution, residual_norm = mpmath.qr_solve(
                rows, mpmath.matrix(y[groups == key].tolist())
            )
            inverse = (rows.T * rows) ** -1
            errors = [residual_norm * mpmath.sqrt(inverse[i, i] / 27) for i in range(3)]
            expected = np.array([list(solution), errors], float).T
            np.testing.assert_allclose(
                model.table()["coefficient", "standard_error"], expected, 1e-9
            )


def test_exact_and_dependent_groups_equal_separate_fits():
    frame = FRAME.with_columns(
        z=pl.when(pl.col("store") == 0).then(2 * pl.col("x")).otherwise("z"),
        y=pl.when(pl.col("store") == 4).then(7.0).otherwise("y"),
    )
    fits = sw.fit_groups(frame, "y ~ x + z", by="store")
    assert_matches_separate_fits(fits, frame, "y ~ x + z")
    assert "z" in fits.statistics()["note"][0]


def test_many_exact_fits_are_solved_together():
    frame = make_store_frame(9000, 300).with_columns(y=3 * pl.col("x") + 1)
    fits = sw.fit_groups(frame, "y ~ x + z", by="store")
    assert not fits._model.models
    np.testing.assert_allclose(fits.table()["coefficient"], [1, 3, 0] * 300, atol=1e-13)


@pytest.mark.parametrize("has_kernel", [True, False])
@pytest.mark.parametrize(
    ("group_count", "is_sorted"), [(2, True), (2, False), (30, True), (2000, False)]
)
def test_each_summation_path_is_exact(set_thresholds, has_kernel, group_count, is_sorted):
    set_thresholds(min_kernel_cells=1 if has_kernel else 2**62, array_batch_cells=(2**17, 2**17))
    rng = np.random.default_rng(3)
    groups = rng.permutation(90_000) % group_count
    groups = np.sort(groups)[::-1] if is_sorted else groups
    x = rng.normal(size=(90_000, 2)) + 1e3 * groups[:, None]
    y, weights = x @ [1, 2] + rng.normal(size=90_000), rng.uniform(1, 2, 90_000)
    fits = sw.fit_groups(x, y, by=groups, weights=weights)
    assert len(fits._model.stack) == group_count
    for key in 0, group_count - 1:
        mask = groups == key
        expected = sw.fit(x[mask], y[mask], weights=weights[mask])
        assert_same_model(fits[key], expected)
        assert fits[key]._model.ranges["x2"] == pytest.approx(expected._model.ranges["x2"])


def test_small_groups_are_reported_and_stop_nothing():
    rows = FRAME.filter(store=0)
    extras = [rows[:count].with_columns(store=pl.lit(10 + count, pl.Int64)) for count in (1, 2, 3)]
    extras.append(rows[:4].with_columns(store=pl.lit(10, pl.Int64), y=pl.lit(None, pl.Float64)))
    frame = pl.concat([FRAME, *extras])
    for options in {}, {"robust": True}, {"errors": "hac"}:
        fits = sw.fit_groups(frame, "y ~ x + z", by="store", **options)
        statistics = fits.statistics().filter(pl.col("store") >= 10)
        assert statistics["rows_used"].to_list() == [0, 1, 2, 3]
        assert statistics["error"].is_not_null().to_list() == [True, True, True, False]
        assert statistics["r2"].to_list() == [None, None, None, pytest.approx(1)]
        assert list(fits) == [*range(6), 13] and 12 not in fits and fits.get(12) is None
        assert fits[13].standard_errors is None and statistics["note"][3]
        assert fits.table().filter(store=13)["standard_error"].null_count() == 3
        with pytest.raises(KeyError, match="too few for 3 coefficients"):
            fits[12]
    assert 12 in sw.fit_groups(frame, "y ~ x + z", by="store", ridge=1)


def test_absent_levels_and_constant_terms_are_noted():
    notes = sw.fit_groups(FRAME, BASE, by="store").statistics()["note"]
    assert notes.is_null().to_list() == [True, False, False, False, True, True]
    assert "'fresh'" in notes[1] and "baseline is 'frozen'" in notes[1]
    assert "'tinned'" in notes[2] and "baseline" not in notes[2]
    assert "promo" in notes[3]


def test_group_without_requested_baseline_has_error():
    fits = sw.fit_groups(FRAME, BASE, by="store", baseline="kind=tinned")
    assert list(fits) == [0, 1, 3, 4, 5] and "tinned" in fits.statistics()["error"][2]
    assert_matches_separate_fits(fits, FRAME.remove(store=2), BASE, baseline="kind=tinned")


@pytest.mark.parametrize("missing", ["drop", "mean", "fill"])
def test_missing_values_are_treated_within_each_group(missing):
    index = pl.int_range(pl.len())
    frame = FRAME.with_columns(
        x=pl.when(index % 7 > 0).then("x"), kind=pl.when(index % 11 > 0).then("kind")
    )
    with_unlabeled = pl.concat([frame, FRAME[:5].with_columns(store=pl.lit(None, pl.Int64))])
    fits = sw.fit_groups(with_unlabeled, BASE, by="store", missing=missing)
    assert_matches_separate_fits(fits, frame, BASE, missing=missing)
    assert find_messages(fits.notes, "rows_dropped")


@pytest.mark.parametrize(
    "values",
    [
        ["Oslo", "北京"],
        ["007", "7"],
        ["1", "2"],
        [False, True],
        [-3, 2**62 + 1],
        [0.5, 2.0],
        [datetime.date(2020, 1, 31), datetime.date(2021, 1, 1)],
        [datetime.datetime(2020, 1, 31, 6), datetime.datetime(2020, 1, 31, 7, 30)],
    ],
)
def test_keys_keep_their_source_type(values, tmp_path):
    labels = pl.Series(values).gather(FRAME["store"] % 2)
    frame = FRAME.select("x", "y", store=labels)
    sw.fit_groups(frame, "y", by="store", save=tmp_path / "model.json")
    fits = sw.load(tmp_path / "model.json")
    assert list(fits) == values and list(map(type, fits)) == list(map(type, values))
    assert_matches_separate_fits(fits, frame, "y")
    assert len(frame.join(fits.statistics(), on="store")) == len(frame)


def test_several_columns_give_tuple_keys():
    fits = sw.fit_groups(FRAME, "y ~ x", by=["kind", "promo", "store"])
    assert list(fits) == sorted(set(FRAME["kind", "promo", "store"].rows()))
    assert fits.by == ("kind", "promo", "store")
    expected = sw.fit(FRAME.filter(kind="frozen", promo=1, store=4), "y ~ x")
    assert_same_model(fits["frozen", 1, 4], expected)
    assert list(sw.fit_groups(FRAME, "y ~ x", by="kind,promo,store")) == list(fits)


def test_spelling_variants_are_one_group():
    frame = FRAME.with_columns(
        pl.when(pl.col("x") > 1).then(pl.col("kind").str.to_uppercase()).otherwise("kind")
    )
    fits = sw.fit_groups(frame, "y ~ x", by="kind")
    assert_matches_separate_fits(fits, FRAME, "y ~ x", by="kind")
    np.testing.assert_array_equal(fits.predict(frame), fits.predict(FRAME))


def test_labels_may_be_an_array():
    x, y = FRAME["x", "z"].to_numpy(), FRAME["y"].to_numpy()
    for name in "store", "kind":
        labels = FRAME[name].to_numpy()
        expected = sw.fit_groups(FRAME, "y ~ x + z", by=name)
        for data, target in (x, y), (FRAME["x", "z", "y"], "y"):
            fits = sw.fit_groups(data, target, by=labels)
            assert list(fits) == list(expected)
            np.testing.assert_allclose(fits.predict(data, by=labels), expected.predict(FRAME))


def test_group_column_named_like_a_result_column_gets_a_prime():
    table = sw.fit_groups(FRAME.rename({"store": "term"}), "y ~ x", by="term").table()
    assert table.columns[:2] == ["term′", "term"]


def test_group_column_may_appear_in_the_formula():
    fits = sw.fit_groups(FRAME.remove(store=0), "y ~ I(x * store)", by="store")
    assert_same_model(fits[2], sw.fit(FRAME.filter(store=2), "y ~ I(x * store)"))


def test_excluded_columns_are_chosen_once_and_noted():
    frame = FRAME.select("store", "x", "y", customer_id=pl.int_range(pl.len()))
    for options in {}, {"loss": "huber"}:
        fits = sw.fit_groups(frame, "y", by="store", **options)
        assert {model.features for model in fits.values()} == {("x",)}
        assert_message(fits.notes[-1], "columns_excluded")


@pytest.mark.parametrize(
    "options",
    [{"cv": 3}, {"test_size": 0.2}, {"test": FRAME}, {"anova": True}, {"report": "report.html"}],
)
def test_options_of_a_single_fit_are_refused(options):
    with raises_error("unsupported_with_groups"):
        sw.fit_groups(FRAME, "y", by="store", **options)


@pytest.mark.parametrize(
    ("target", "options", "code"),
    [
        ("y", {"by": "shop"}, "column_not_found"),
        ("y", {"by": []}, "invalid_option"),
        ("y", {"by": None}, "invalid_option"),
        ("y", {"by": "y"}, "group_column_has_role"),
        ("y", {"by": "store", "cluster": "store"}, "group_column_has_role"),
        ("y", {"by": "x"}, "no_group_fitted"),
        ("y ~ log(x)", {"by": "store"}, "undefined_expression"),
        ("y ~ log(x)", {"by": "store", "lasso": 1}, "undefined_expression"),
        ("y", {"by": "store", "weights": "x"}, "negative_weight"),
    ],
)
def test_invalid_request_raises(target, options, code):
    with raises_error(code):
        sw.fit_groups(FRAME, target, **options)


@pytest.mark.parametrize("errors", ["hc1", "hc3"])
def test_sandwich_of_a_single_fit_is_unchanged_by_a_large_offset(errors):
    frame = FRAME.select((pl.col("x", "y") * 1024).round() / 1024)  # The shift is then exact.
    expected = sw.fit(frame, "y", errors=errors).standard_errors
    actual = sw.fit(frame + 2.0**33, "y", errors=errors).standard_errors
    assert actual == pytest.approx(expected, rel=1e-11)
