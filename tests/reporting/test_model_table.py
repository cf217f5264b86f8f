"""`build_table`, `plot_coefficients` and `slopewise table`, against statsmodels."""

import csv
import html
import io
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from python_calamine import CalamineWorkbook
from support import assert_message, make_mixed_type_frame, raises_error, run_cli

import slopewise as sw

ROWS = make_mixed_type_frame()
SYNTAX_NAMES = [
    "=1+1",
    "@SUM(A1)",
    "<b>a&b</b>",
    "a|b *c* _d_ `e`",
    r"\input{x} 5% $y$ #1 ~^",
    "[a](b) -- β²",
    "(a) www.example.org",
]


@pytest.fixture(scope="module")
def fits():
    return sw.fit(ROWS, "y ~ a + b"), sw.fit(ROWS, "y ~ a + g | year", cluster="year")


@pytest.fixture(scope="module")
def syntax_table():
    rng = np.random.default_rng(0)
    rows = {name: rng.normal(size=30) for name in [*SYNTAX_NAMES, "=y"]}
    return sw.build_table(sw.fit(rows), names=["+<i>$m$</i>"])


def make_panel():
    """Return 20 units in 12 periods, of which half are treated from period 0 on."""
    rng = np.random.default_rng(1)
    unit, time = np.divmod(np.arange(240), 12)
    panel = pd.DataFrame({"unit": unit, "t": time - 10, "treated": unit % 2})
    effect = panel.treated * (panel.t >= 0)
    return panel.assign(y=unit / 5 + np.sin(time) + effect + rng.normal(size=240) / 4)


def parse_text_rows(table):
    """Return the cells of each line of the printed `table`."""
    return [re.split(r"\s{2,}", line.strip()) for line in str(table).splitlines()]


def parse_html_cells(text):
    return [html.unescape(cell) for cell in re.findall(r"<t[hd](?: [^>]*)?>([^<]*)</t[hd]>", text)]


def get_points(figure, *, is_hollow=False):
    """Return the coordinates of each series of filled or hollow markers."""
    return [
        line.get_xydata()
        for line in figure.axes[0].lines
        if line.get_marker() == "o" and (line.get_markerfacecolor() == "none") == is_hollow
    ]


def test_table_shows_estimates_errors_and_stars(fits):
    expected = smf.ols("y ~ a + b", ROWS).fit()
    rows = parse_text_rows(sw.build_table(fits[0], digits=4, stars=[1e-300, 0.5, 1e-3]))
    for name in "a", "b":
        stars = "*" * sum(expected.pvalues[name] < level for level in (0.5, 1e-3))
        index = rows.index([name, f"{expected.params[name]:.4f}{stars}"])
        assert rows[index + 1] == [f"({expected.bse[name]:.4f})"]
    assert ["* p < 0.5, ** p < 0.001, *** p < 1e-300"] in rows
    assert "*" not in str(sw.build_table(*fits, stars=False))


def test_footer_describes_each_model(fits):
    rows = parse_text_rows(sw.build_table({"Pooled": fits[0], "Within": fits[1]}, terms="g"))
    for row in (
        ["Pooled", "Within"],
        ["g[p]", "baseline"],
        ["Other terms", "Yes", "Yes"],
        ["year fixed effects", "No", "Yes"],
        ["Standard errors", "classical", "clustered"],
        ["Clustered by", "year"],
        ["Clusters", "8"],
        ["Observations", "240", "240"],
    ):
        assert row in rows


def test_csv_has_full_precision(fits):
    records = list(csv.reader(io.StringIO(sw.build_table(*fits).to_string("csv"))))
    values = {(term, statistic): cells for term, statistic, *cells in records}
    expected = smf.ols("y ~ a + b", ROWS).fit()
    actual = [float(values["b", name][0]) for name in ("coefficient", "standard_error", "p")]
    assert actual == pytest.approx(
        [expected.params.b, expected.bse.b, expected.pvalues.b], rel=1e-9
    )
    assert values["b", "coefficient"][1] == values["(intercept)", "coefficient"][1] == ""


@pytest.mark.parametrize("scale", [1e-15, 1e-5, 1, 1e6, 1e15])
def test_default_digits_suit_any_scale(scale):
    fit = sw.fit(ROWS.assign(y=ROWS.y * scale), "y ~ b")
    coefficient, error = parse_text_rows(sw.build_table(fit, terms="b", stars=False))[3:5]
    assert float(coefficient[1]) == pytest.approx(fit.coefficients["b"], rel=0.01, abs=0)
    assert float(error[0][1:-1]) == pytest.approx(fit.standard_errors["b"], rel=0.05, abs=0)


def test_models_without_errors_are_explained():
    exact = sw.fit(ROWS.assign(y=2 * ROWS.a), "y ~ a")
    text = str(sw.build_table(sw.fit(ROWS, "y ~ a", ridge=1), exact))
    assert "(1): a penalty" in text and "(2): the fit is exact" in text
    assert "*" not in text and "parentheses" not in text


def test_loaded_model_gives_same_table(tmp_path):
    rows = ROWS.assign(g=pd.Categorical(ROWS.g, ["r", "p", "q"]))
    fit = sw.fit(rows, "y ~ g", baseline="g=p", cluster=["year", "flag"], weights="a")
    fit.save(tmp_path / "model.json")
    table = sw.build_table(sw.load(tmp_path / "model.json"))
    assert str(table) == str(sw.build_table(fit))
    assert re.findall(r"g\[\S+", str(table)) == ["g[T.r]", "g[p]", "g[T.q]"]


def test_terms_align_across_factor_order_and_baselines():
    first, second = sw.fit(ROWS, "y ~ g + a:b"), sw.fit(ROWS, "y ~ b:a + g", baseline="g=q")
    rows = {row[0]: row[1:] for row in parse_text_rows(sw.build_table(first, second))}
    assert rows["a:b"][0] == rows["a:b"][1] and "b:a" not in rows
    assert rows["g[T.p]"][0] == rows["g[T.q]"][1] == "baseline"


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (["b", "a"], ["b", "a"]),
        ("C(g)", ["g[T.q]", "g[T.r]"]),
        ("a:g", ["g[T.q]:a", "g[T.r]:a"]),
        ("g[q]", ["g[T.q]"]),
        ("year", ["(year > 2003)"]),
        ("I(year>2003)", ["(year > 2003)"]),
        ("g[T.r]*", ["g[T.r]", "g[T.r]:a"]),
    ],
)
def test_terms_select_rows(terms, expected):
    table = sw.build_table(sw.fit(ROWS, "y ~ g * a + b + I(year > 2003)"), terms=terms)
    records = csv.reader(io.StringIO(table.to_string("csv")))
    assert [record[0] for record in records if record[1] == "coefficient"] == expected


def test_labels_apply_to_factors_terms_and_targets():
    fit = sw.fit(ROWS, "y ~ g * a + log(a) | year")
    labels = {"g": "Group", "a": "Age", "g[T.r]": "R", "y": "Pay", "year": "Year", "absent": "-"}
    rows = parse_text_rows(sw.build_table(fit, labels=labels))
    expected = {"Group = q", "R", "Age", "Group = q × Age", "log(a)", "Year fixed effects"}
    assert expected <= {row[0] for row in rows} and ["Target", "Pay"] in rows


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"terms": "c"}, "term_not_found"),
        ({"names": ["one"]}, "name_count_mismatch"),
        ({"labels": {"g*": "G"}}, "ambiguous_label"),
        ({"labels": ["a"]}, "invalid_option"),
        ({"stars": [5]}, "invalid_option"),
        ({"digits": -1}, "invalid_option"),
    ],
)
def test_invalid_options_are_rejected(fits, options, code):
    with raises_error(code):
        sw.build_table(*fits, **options)


def test_only_models_are_accepted():
    with pytest.raises(sw.DivergenceError) as raised:
        sw.fit(ROWS, "y ~ a", learning_rate=50)
    for arguments, code in (
        ((), "invalid_fits"),
        (("model.json",), "invalid_fits"),
        ((raised.value.fit,), "no_model"),
    ):
        with raises_error(code):
            sw.build_table(*arguments)


def test_names_stay_text_in_html_and_markdown(syntax_table):
    markdown = MarkdownIt().enable("table").render(syntax_table.to_string("markdown"))
    for page in syntax_table._repr_html_(), markdown:
        assert {*SYNTAX_NAMES, "=y", "+<i>$m$</i>"} <= set(parse_html_cells(page))


def test_names_stay_text_in_spreadsheets(syntax_table, tmp_path):
    syntax_table.save(path := tmp_path / "table.xlsx")
    rows = (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    assert {type(row[1]) for row in rows if row[0] in SYNTAX_NAMES} == {float}
    assert set(SYNTAX_NAMES) <= {row[0] for row in rows}
    with zipfile.ZipFile(path) as archive:
        assert b"<f" not in archive.read("xl/worksheets/sheet1.xml")
    cells = {cell for row in csv.reader(io.StringIO(syntax_table.to_string("csv"))) for cell in row}
    assert {"'=1+1", "'@SUM(A1)", "'=y", "'+<i>$m$</i>"} <= cells


def test_names_stay_text_in_latex(syntax_table):
    expected = r"\textbackslash{}input\{x\} 5\% \$y\$ \#1 \textasciitilde{}\textasciicircum{} & "
    assert expected in syntax_table.to_string("latex")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(syntax_table, tmp_path):
    syntax_table.save(tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-no-shell-escape", "-interaction=batchmode", "-draftmode", "paper"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


def test_control_characters_are_escaped(fits):
    table = sw.build_table(fits[0], names=["a\x1b[31m\nb"])
    assert r"a\x1b[31m b" in str(table)


@pytest.mark.parametrize("operator", [":", "*"])
def test_event_study_is_drawn_in_time_order_with_baseline(operator):
    panel = make_panel()
    formula = f"y ~ treated {operator} C(t, Treatment(-1)) | unit + t"
    figure = sw.plot_coefficients(sw.fit(panel, formula), interval=0.9)
    times = [time for time in range(-10, 2) if time != -1]
    dummies = {f"d{time + 10}": panel.treated * (panel.t == time) for time in times}
    reference_formula = f"y ~ {' + '.join(dummies)} + C(unit) + C(t)"
    expected = smf.ols(reference_formula, panel.assign(**dummies)).fit()
    [points] = get_points(figure)
    assert points == pytest.approx(np.column_stack([times, expected.params[list(dummies)]]))
    assert get_points(figure, is_hollow=True)[0].tolist() == [[-1, 0]]
    bounds = figure.axes[0].lines[1].get_ydata().reshape(-1, 3)[:, :2]
    assert bounds == pytest.approx(expected.conf_int(0.1).loc[list(dummies)].to_numpy())


def test_several_models_are_drawn_on_given_axes(fits):
    axes = Figure().subplots()
    figure = sw.plot_coefficients(*fits, terms=["b", "a"], names=["one", "two"], ax=axes)
    first, second = get_points(figure)
    assert first[:, 0] == pytest.approx([fits[0].coefficients[name] for name in "ba"])
    assert second[:, 0] == pytest.approx([fits[1].coefficients["a"]])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "b"]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["one", "two"]


def test_level_far_from_the_others_does_not_stretch_the_axis():
    panel = make_panel()
    fit = sw.fit(panel.assign(t=panel.t.where(panel.treated == 1, -1000)), "y ~ C(t)")
    assert np.ptp(sw.plot_coefficients(fit).axes[0].get_xlim()) < 20


def test_unreadable_figure_is_refused(fits):
    with raises_error("too_many_models"):
        sw.plot_coefficients([fits[0]] * 9)
    with raises_error("no_terms_to_plot"):
        sw.plot_coefficients(sw.fit(ROWS, "y ~ 1"))
    matrix = np.random.default_rng(0).normal(size=(150, 102))
    with raises_error("too_many_plotted_terms"):
        sw.plot_coefficients(sw.fit(matrix[:, 1:], matrix[:, 0], solver="exact"))


@pytest.fixture
def model_paths(fits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for fit, path in zip(fits, paths := ["short.json", "long.json"], strict=True):
        fit.save(path)
    return paths


def test_command_prints_the_same_table(fits, model_paths):
    arguments = "--terms", "g,a", "--label", "a", "Age", "--stars", "none", "--format", "latex"
    expected = sw.build_table(
        *fits, names=["short", "long"], terms=["g", "a"], labels={"a": "Age"}, stars=False
    )
    assert run_cli("table", *model_paths, *arguments).stdout == expected.to_string("latex")


def test_command_writes_every_format_and_a_figure(model_paths, tmp_path):
    names = [f"out.{suffix}" for suffix in ("txt", "md", "tex", "html", "csv", "xlsx")]
    arguments = [argument for name in names for argument in ("-o", name)]
    result = run_cli("table", *model_paths, *arguments, "--plot", "out.svg", "--lang", "zh")
    assert (result.exit_code, result.stdout) == (0, "")
    assert {path.name for path in tmp_path.glob("out.*")} == {*names, "out.svg"}
    assert "固定效应" in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["-o", "out.docx"], "unsupported_output_format"),
        (["-o", "short.json"], "output_is_input"),
        (["-o", "out.md", "--plot", "out.gif"], "unknown_figure_format"),
        (["-o", "out.md", "--format", "latex"], "format_with_output"),
        (["--format", "word"], "invalid_option"),
        (["--label", "a"], "missing_option_value"),
    ],
)
def test_command_writes_nothing_after_an_error(model_paths, tmp_path, arguments, code):
    assert_message(run_cli("table", *model_paths, *arguments).error, code)
    assert not list(tmp_path.glob("out.*"))
