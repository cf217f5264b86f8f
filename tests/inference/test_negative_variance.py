"""Two-way clustered variances that are negative, in each use of the covariance."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from support import assert_message, raises_error, run_cli

import slopewise as sw

ABSORBED_FORMULA = "y ~ a + b + c | firm + year"


def make_noise_panel(seed, size=20):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"firm": np.arange(size**2) // size, "year": np.arange(size**2) % size})
    return frame.assign(**{name: rng.normal(size=size**2) for name in "abcy"})


def compute_unclipped_covariance(frame, formula):
    groups = frame[["firm", "year"]].to_numpy()
    reference = smf.ols(formula, frame).fit(cov_type="cluster", cov_kwds={"groups": groups})
    return reference.cov_params().to_numpy()


def find_two_way_findings(fit):
    return [finding for finding in fit.assessment.findings if finding.kind == "two_way_variance"]


def test_negative_variance_gives_no_standard_error_or_test(tmp_path):
    """fixest's unclipped variances are -0.000403016, 0.004253495 and 0.003130239."""
    fit = sw.fit(make_noise_panel(94), ABSORBED_FORMULA, cluster="firm,year")
    fit.save(tmp_path / "model.json")
    for model in fit, sw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        expected = np.sqrt([np.nan, 0.004253495, 0.003130239])
        assert list(model.standard_errors.values()) == approx(expected, rel=1e-3, nan_ok=True)
        assert np.isnan(model.table().row(1)[3:]).all() and np.isnan(model.covariance[1]).all()
        assert model.f_statistic is None
        assert np.isnan(model.anova()["p_value"].to_numpy()).tolist() == [True, False, False]
        with raises_error("hypothesis_not_estimable"):
            model.wald("a = 0")
        assert model.wald("b = c").p_value > 0.1
        assert "no standard error for a: " in " ".join(str(model).split())
    (finding,) = find_two_way_findings(fit)
    assert_message(finding.text, "negative_variance", remedy_code="cluster_one_way")
    for column in "firm", "year":
        one_way_fit = sw.fit(make_noise_panel(94), ABSORBED_FORMULA, cluster=column)
        assert one_way_fit.wald("a = 0").p_value > 0.1


def test_command_reports_negative_variance_of_only_term(tmp_path):
    frame = make_noise_panel(94)
    frame["y"] -= frame.b * -0.0692521 + frame.c * 0.0105469
    frame.to_csv(path := tmp_path / "panel.csv", index=False)
    arguments = "-y", "y ~ a | firm + year", "--cluster", "firm,year", "--json"
    record = run_cli("fit", path, *arguments, "--report", tmp_path / "report.html").json
    assert record["standard_errors"] == {"a": None} and record["f_p_value"] is None
    kinds = {finding["kind"] for finding in record["assessment"]["findings"]}
    assert "two_way_variance" in kinds and "few_clusters" not in kinds


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::slopewise.ExtrapolationWarning")
@pytest.mark.parametrize("seed", range(8))
def test_combination_is_testable_only_if_unclipped_variance_is_positive(seed, tmp_path):
    frame, formula = make_noise_panel(seed, size=5), "y ~ a + b + c"
    covariance = compute_unclipped_covariance(frame, formula)
    fit = sw.fit(frame, formula, cluster="firm,year", save=tmp_path / "model.json")
    model = sw.load(tmp_path / "model.json")
    is_negative = covariance.diagonal() < 0
    assert np.isnan(model.covariance.diagonal()).tolist() == is_negative.tolist()
    assert (model.f_statistic is None) == (np.linalg.eigvalsh(covariance[1:, 1:])[0] < 0)

    rows = np.column_stack([np.ones(40), np.random.default_rng(0).normal(size=(40, 3))])
    has_negative_variance = np.vecdot(rows @ covariance, rows) < 0
    lower = model.predict(rows[:, 1:], interval=0.95, mean=True).lower
    assert np.isnan(lower).tolist() == has_negative_variance.tolist()
    assert np.isfinite(model.predict(rows[:, 1:], interval=0.95).lower).all()
    for (_, a, b, c), is_untestable in zip(rows, has_negative_variance, strict=True):
        hypothesis = f"intercept + {a}*a + {b}*b + {c}*c = 0"
        if is_untestable or is_negative.any():
            with raises_error("hypothesis_not_estimable"):
                model.wald(hypothesis)
        else:
            assert model.wald(hypothesis) == fit.wald(hypothesis)


def test_barely_positive_variance_gives_finding():
    frame = make_noise_panel(328)
    variance = compute_unclipped_covariance(frame, "y ~ a")[1, 1]
    assert 0 < variance < smf.ols("y ~ a", frame).fit().bse["a"] ** 2 / 9
    (finding,) = find_two_way_findings(sw.fit(frame, "y ~ a", cluster="firm,year"))
    assert_message(finding.text, "small_two_way_error")
    assert not find_two_way_findings(sw.fit(make_noise_panel(0), "y ~ a", cluster="firm,year"))


@pytest.mark.slow
def test_figure_omits_band_with_negative_variance():
    frame = make_noise_panel(24)
    assert compute_unclipped_covariance(frame, "y ~ a")[1, 1] < 0
    fit = sw.fit(frame, "y ~ a", cluster="firm,year")
    figure = fit.plot("fit")
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    labels = [text.get_text() for legend in legends for text in legend.get_texts()]
    assert "95% for a new row" in labels and "95% for the mean" not in labels


def test_model_file_rejects_negative_root_of_wrong_length(tmp_path):
    path = tmp_path / "model.json"
    sw.fit(make_noise_panel(94), ABSORBED_FORMULA, cluster="firm,year", save=path)
    document = json.loads(path.read_text())
    document["uncertainty"]["negative_root"][0].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(sw.DataError, match=r"uncertainty.negative_root\[0\]"):
        sw.load(path)
