"""`Fit.feature_importance`, against refits without each variable."""

import numpy as np
import pytest
from support import make_mixed_type_frame
lazy import statsmodels.formula.api as smf

import slopewise as sw

FRAME = make_mixed_type_frame().assign(w=lambda frame: 1 / frame.a)


def compute_drops(frame, formula, **options):
    return dict(sw.fit(frame, formula, **options).feature_importance().rows())


@pytest.mark.parametrize(
    ("formula", "options", "reduced_formulas"),
    [
        ("a * g + b + I(b**2)", {}, {"a": "g + b + I(b**2)", "g": "a + b + I(b**2)", "b": "a * g"}),
        ("bs(a, df=5) + g", {"weights": "w"}, {"a": "g", "g": "bs(a, df=5)"}),
        ("a + b + C(year)", {"robust": True}, {"year": "a + b", "a": "b + C(year)"}),
    ],
)
def test_r2_drop_matches_statsmodels_refit(formula, options, reduced_formulas):
    def compute_r2(terms):
        weights = FRAME.w if "weights" in options else 1
        return smf.wls(f"y ~ {terms}", FRAME, weights=weights).fit().rsquared

    drops = compute_drops(FRAME, f"y ~ {formula}", **options)
    assert list(drops.values()) == sorted(drops.values(), reverse=True)
    for name, reduced in reduced_formulas.items():
        assert drops[name] == pytest.approx(compute_r2(formula) - compute_r2(reduced), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"absorb": "year"}, {"ridge": 0.3}, {"lasso": 0.001}, {"no_intercept": True}]
)
def test_r2_drop_matches_refit_with_same_options(options):
    r2 = sw.fit(FRAME, "y ~ g + a + b", **options).r2
    drops = compute_drops(FRAME, "y ~ g + a + b", **options)
    for name, reduced in {"g": "a + b", "a": "g + b", "b": "g + a"}.items():
        expected = r2 - sw.fit(FRAME, f"y ~ {reduced}", **options).r2
        assert drops[name] == pytest.approx(expected, rel=1e-6)


def test_dropped_term_reenters_without_the_variable():
    frame = FRAME.assign(era=np.where(FRAME.year < 2003, "early", "late"))
    drops = compute_drops(frame, "y ~ era + C(year)")
    assert drops["era"] == pytest.approx(0, abs=1e-12)
    expected = sw.fit(frame, "y ~ C(year)").r2 - sw.fit(frame, "y ~ era").r2
    assert drops["year"] == pytest.approx(expected)


def test_stored_square_is_removed_with_its_source():
    drops = compute_drops(FRAME.assign(square=FRAME.a**2), "y ~ a + square + b")
    assert drops == pytest.approx(compute_drops(FRAME, "y ~ a + a^2 + b"))


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_robust_loss_ranks_true_driver_first_despite_outliers(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    y = 2 * x[:, 2] + rng.normal(size=200)
    y[np.argsort(x[:, 0])[-4:]] += 1_000
    assert sw.fit(x, y).feature_importance()["variable"][0] == "x1"
    assert sw.fit(x, y, loss=loss).feature_importance()["variable"][0] == "x3"
