"""The structure and content of the HTML report and of the notebook summary."""

import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from support import assert_message, raises_error

import slopewise as sw
from slopewise.reporting.html import render_report

pytestmark = pytest.mark.filterwarnings("error")

CONTAINER_TAGS = ("header", "section", "code")


class ParsedPage(HTMLParser):
    """The `tags` of `html`, and its visible `text` by the id of each container, or under None."""

    def __init__(self, html):
        super().__init__()
        self.html = html
        self.tags = []
        self.text = {None: ""}
        self._container_id = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in CONTAINER_TAGS:
            self._container_id = dict(attributes)["id"]
            self.text[self._container_id] = ""

    def handle_endtag(self, tag):
        if tag in CONTAINER_TAGS:
            self._container_id = None

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.text[self._container_id] += data


def parse_report(fit):
    return ParsedPage(render_report(fit._result, fit._read_options))


def run_reproduction_command(page):
    """Run the shell command in `page` with --json, and return its parsed output."""
    arguments = shlex.split(page.text["command"].replace("\\\n", ""))
    return json.loads(subprocess.check_output([sys.executable, "-m", *arguments, "--json"]))


def run_reproduction_call(page):
    """Execute the Python source in `page`, and return the fit that it assigns."""
    namespace = {}
    exec(page.text["call"], namespace)
    return namespace["fit"]


@pytest.mark.slow
def test_report_is_complete_offline_and_accessible_for_any_fit(any_fit):
    page = parse_report(any_fit)
    assert " = " in page.text["overview"]
    assert any_fit.verdict in page.text["training"]
    assert "holds rows of the table" in page.text["rows"]
    assert not re.search(r"\b(nan|inf)\b", " ".join(page.text.values()))
    assert len(page.html.encode()) < 3e6
    assert not re.search(r"https?:|url\((?!data:)", page.html)
    images = [attributes for _tag, attributes in page.tags if attributes.get("role") == "img"]
    assert images
    assert all(len(image["aria-label"]) > 20 for image in images)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "optional_sections"),
    [
        ("two features", "training player comparisons held-out diagnostics"),
        ("exact", "training diagnostics"),
        ("perfect", "training player comparisons"),
        ("sparse", "training diagnostics"),
    ],
)
def test_report_has_only_applicable_sections_in_order(fit_of, kind, optional_sections):
    page = parse_report(fit_of(kind))
    section_ids = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    expected = ["rows", "fit", "coefficients", *optional_sections.split(), "glossary", "reproduce"]
    assert section_ids == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("many features", "found nothing wrong"),
        ("short", "Do not rely on this fit"),
        ("diverged", "the optimum that it missed"),
        ("two rows", "exact by construction"),
    ],
)
def test_report_states_assessment_before_effects_and_metrics(fit_of, kind, expected):
    overview = parse_report(fit_of(kind)).text["overview"]
    assert expected in re.split("higher|lower|average error", overview)[0]


@pytest.mark.slow
def test_report_of_large_table_has_diagnostics_and_bounded_size():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 10))
    page = parse_report(sw.fit(x, x[:, 0] ** 2 + x[:, 0] + rng.normal(size=len(x))))
    assert "The residuals curve with x1" in page.text["overview"]
    assert "5,000 training rows, drawn at random" in page.text["rows"]
    assert len(page.html) < 3e6


def test_report_and_notebook_escape_column_names(fit_of):
    fit = fit_of("awkward")
    for page in (parse_report(fit), ParsedPage(fit._repr_html_())):
        assert not {"img", "b"} & {tag for tag, _attributes in page.tags}
        assert next(iter(fit.coefficients)) in " ".join(page.text.values())
        assert "\x1b" not in page.html
        assert "\u202e" not in page.html


def test_report_embeds_font_only_for_chinese_text(fit_of):
    assert "@font-face" in parse_report(fit_of("chinese")).html
    assert "@font-face" not in parse_report(fit_of("exact")).html


@pytest.mark.slow
def test_reproduction_command_and_call_give_identical_fit(flats, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flats.rename({"area": 'it\'s "big"'}).write_csv("my flats.csv", separator=";")
    options = {"solver": "momentum", "init": [-1, 0, 2], "test_size": 0.25, "scale_target": True}
    fit = sw.fit("my flats.csv", "price", features=['it\'s "big"', "age"], separator=";", **options)
    page = parse_report(fit)
    assert str(tmp_path) not in page.html
    assert run_reproduction_command(page) == fit.to_dict()
    assert run_reproduction_call(page).to_dict() == fit.to_dict()


def test_reproduction_of_arrays_has_call_but_no_command():
    page = parse_report(sw.fit([1, 2, 3, 4], [2, 3, 5, 6], weights=[1, 2, 1, 2], ridge=0.5))
    assert page.text["call"].endswith("sw.fit(X, y, weights=weights, ridge=0.5)")
    assert "command" not in page.text


def test_report_flags_changed_source_and_omits_its_diagnostics(tmp_path):
    path = tmp_path / "table.csv"
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    np.savetxt(path, rows, delimiter=",")
    fit = sw.fit(path)
    np.savetxt(path, rows[:10_000], delimiter=",")
    page = parse_report(fit)
    assert "changed" in page.text["overview"]
    assert "most influential rows" not in page.text["diagnostics"]


@pytest.mark.slow
def test_notebook_summary_has_equation_and_table_but_no_script(any_fit):
    page = ParsedPage(any_fit._repr_html_())
    assert " = " in page.text[None]
    assert any_fit.verdict in page.text[None]
    tags = {tag for tag, _attributes in page.tags}
    assert "table" in tags
    assert "script" not in tags


@pytest.mark.parametrize(
    ("kind", "code", "details"),
    [
        ("exact", "no_player", {}),
        ("more terms than rows", "player_optimum_not_unique", {}),
        pytest.param("sparse", "player_too_many_terms", {"max_count": 300}, marks=pytest.mark.slow),
    ],
)
def test_player_error_code_identifies_cause(fit_of, kind, code, details):
    with raises_error(code, sw.OptionError, **details):
        fit_of(kind).player()


def test_player_accepts_more_terms_than_rows_with_ridge():
    rng = np.random.default_rng(0)
    fit = sw.fit(rng.normal(size=(5, 8)), rng.normal(size=5), ridge=1)
    assert "<iframe" in fit.player()._repr_html_()


def test_predict_option_error_names_values_outside_domain(flats):
    with raises_error("no_prediction", sw.DataError, inputs={"area": -1}):
        str(sw.fit(flats, "price ~ log(area)", predict={"area": -1}))


def test_score_warning_counts_unscored_rows():
    fit = sw.fit([1, 2, 3, 4], [2, 3, 5, 6])
    with pytest.warns(sw.SlopewiseWarning) as warnings:
        fit.score({"x1": [1, 2, None], "y": [2, 3, 5]})
    assert_message(warnings[0].message.args[0], "rows_unscored", scored_count=2, rows=3)
