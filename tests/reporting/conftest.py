"""Fixtures that provide a cached fit of every kind that figures and reports must handle."""

import warnings
from functools import cache

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from browsers import BROWSER_LAUNCHERS

import slopewise as sw
from slopewise.reporting.html import render_report

# A column name that would be interpreted as HTML, TeX or Jinja if it were not escaped.
MARKUP_NAME = '</script><img src=x onerror="window.ran=1"> $x_{$ {{7*7}}'
LONG_NAME = "Compressive strength of the cured sample after twenty-eight days (megapascals)"
DISTRICTS = ["east", "north", "south"]


def make_flats_frame(row_count=120):
    """Return synthetic apartment prices, with numeric, categorical, date and weight columns."""
    rng = np.random.default_rng(1)
    area = rng.uniform(600, 2400, row_count)
    age = rng.uniform(0, 60, row_count)
    district = rng.choice(DISTRICTS, row_count)
    noise = rng.normal(0, 12, row_count)
    price = 40 + 0.15 * area - 0.8 * age + 30 * (district == "north") + noise
    return pl.DataFrame(
        {
            "area": area,
            "age": age,
            "district": district,
            "sold": np.datetime64("2020-01-01") + rng.integers(0, 1500, row_count),
            "trust": rng.uniform(0.5, 2, row_count),
            "price": price,
        }
    )


def make_random_problem(row_count, column_count, density=None):
    """Return a random `x`, which is sparse if `density` is given, and a noisy linear `y`."""
    rng = np.random.default_rng(2)
    shape = row_count, column_count
    if density:
        x = scipy.sparse.random_array(shape, density=density, rng=rng).tocsr()
    else:
        x = rng.normal(size=shape)
    return x, x @ rng.normal(size=column_count) + rng.normal(size=row_count)


def fit_flats(*features, **options):
    """Fit the price of the flats to `features`, or fit the `formula` in `options`."""
    columns = {"target": "price", "features": features} if features else {}
    return sw.fit(make_flats_frame(), **columns, **options)


def fit_renamed_flats(column_names, district_names):
    """Fit the flats after renaming area, age, district and price, and the district levels."""
    frame = make_flats_frame().select("area", "age", "district", "price")
    frame = frame.with_columns(pl.col("district").replace(DISTRICTS, district_names))
    return sw.fit(frame.rename(dict(zip(frame.columns, column_names, strict=True))))


FIT_FACTORIES = {
    "one feature": lambda: fit_flats("area"),
    "two features": lambda: fit_flats("area", "age", test_size=0.2),
    "many features": lambda: fit_flats("area", "age", "district", cv=5),
    "category": lambda: fit_flats("district"),
    "line per level": lambda: fit_flats("area", "district"),
    "date": lambda: fit_flats("sold"),
    "log target": lambda: fit_flats(formula="log(price) ~ log(area)"),
    "interaction": lambda: fit_flats(formula="price ~ area * district + age^2"),
    "polynomial": lambda: fit_flats("area", degree=3),
    "weighted": lambda: fit_flats("area", weights="trust"),
    "no intercept": lambda: fit_flats("area", no_intercept=True),
    "intercept only": lambda: fit_flats(formula="price ~ 1"),
    "ridge": lambda: fit_flats("area", "age", ridge=0.1),
    "lasso": lambda: fit_flats("area", "age", "trust", lasso="cv"),
    "all slopes zero": lambda: fit_flats("area", lasso=1e6),
    "huber": lambda: fit_flats("area", "age", loss="huber"),
    "quantile": lambda: fit_flats("area", loss="quantile", quantile=0.9, test_size=0.2),
    "quantile descent": lambda: fit_flats(
        "area", "age", "district", loss="quantile", iterations=30, cv=3
    ),
    "minibatch": lambda: fit_flats("area", batch_size=16, epochs=20),
    "exact": lambda: fit_flats("area", solver="exact"),
    "short": lambda: fit_flats("area", learning_rate=0.01, iterations=100),
    "no steps": lambda: fit_flats("area", iterations=0),
    "million steps": lambda: fit_flats(
        "area", scale="none", learning_rate=1e-7, iterations=1_000_000
    ),
    "diverged": lambda: fit_flats("area", scale="none", learning_rate=0.01),
    "overflowed": lambda: fit_flats("area", "age", learning_rate=1e200),
    "perfect": lambda: sw.fit([1, 2, 3, 4], [3, 5, 7, 9]),
    "constant target": lambda: sw.fit([1, 2, 3, 4], [0, 0, 0, 0]),
    "two rows": lambda: sw.fit([1, 2], [3, 7]),
    "timestamps": lambda: sw.fit(1.7e12 + 6e4 * np.arange(12), np.arange(12) ** 1.1),
    "missing values": lambda: sw.fit([1, 2, np.nan, 4, 6], [3, 5, 8, 9, 12], missing="mean"),
    "200 terms": lambda: sw.fit(*make_random_problem(600, 200)),
    "more terms than rows": lambda: sw.fit(*make_random_problem(5, 8)),
    "sparse": lambda: sw.fit(*make_random_problem(300, 50_000, 0.01), ridge=1, iterations=5),
    "chinese": lambda: fit_renamed_flats(
        ["面积（平方米）", "房龄", "区域", "月租"], ["和平", "南开", "河西"]
    ),
    "awkward": lambda: fit_renamed_flats(
        [MARKUP_NAME, "a\u202e\x1b😀", "<b>", "$y^$"], ["<i>", "$$", "'\""]
    ),
    "long": lambda: fit_renamed_flats(
        [f"A: {LONG_NAME}", f"B: {LONG_NAME}", "长" * 50, LONG_NAME],
        [f"{number} {LONG_NAME}" for number in (1, 2, 3)],
    ),
}


@cache
def get_cached_fit(kind):
    """Return the fit of `FIT_FACTORIES[kind]`, even if it diverged or did not converge."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sw.ConvergenceWarning)
        try:
            return FIT_FACTORIES[kind]()
        except sw.DivergenceError as error:
            return error.fit


@cache
def render_cached_report(kind):
    fit = get_cached_fit(kind)
    return render_report(fit._result, fit._read_options)


@pytest.fixture
def fit_of():
    """A function from a key of `FIT_FACTORIES` to its cached fit."""
    return get_cached_fit


@pytest.fixture(params=FIT_FACTORIES)
def any_fit(request):
    """Each fit of `FIT_FACTORIES` in turn."""
    return get_cached_fit(request.param)


@pytest.fixture(scope="module", params=BROWSER_LAUNCHERS)
def browser(request):
    """Each headless browser in turn."""
    with BROWSER_LAUNCHERS[request.param]() as launched_browser:
        yield launched_browser


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that opens the report of a fit, or of a key of `FIT_FACTORIES`, in `browser`.

    A script error fails the test.
    """

    def open_page(fit, width=1200):
        path = tmp_path / "report.html"
        if isinstance(fit, str):
            path.write_text(render_cached_report(fit), "utf-8")
        else:
            fit.report(path)
        browser.open_file(path, width)
        return browser

    yield open_page
    assert browser.get_script_errors() == []
    browser.evaluate("() => sessionStorage.clear()")


@pytest.fixture
def flats():
    return make_flats_frame()
