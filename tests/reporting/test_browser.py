"""The report in headless Chromium and Firefox, offline."""

import re
import subprocess
import unicodedata

import numpy as np
import pytest
from browsers import ChromiumBrowser, require_executable

pytestmark = [pytest.mark.browser, pytest.mark.slow]

LABEL_COLLISIONS_SCRIPT = """() => [...document.querySelectorAll("figure")].flatMap((figure) => {
    const labels = [...figure.querySelectorAll("h3, li, text, .x-name, .y-name, figcaption")]
        .filter((label) => label.textContent.trim() && label.checkVisibility())
        .map((label) => ({ text: label.textContent, box: label.getBoundingClientRect() }));
    const isOffScreen = (box) => box.left < 0 || box.right > innerWidth;
    const hasOverlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    return labels
        .filter(({ box }, index) => isOffScreen(box)
            || labels.slice(0, index).some((earlier) => hasOverlap(box, earlier.box)))
        .map(({ text }) => text);
})"""


@pytest.fixture
def chromium_page(browser):
    """Playwright's page, for the emulation that Marionette lacks."""
    if not isinstance(browser, ChromiumBrowser):
        pytest.skip("Only Chromium emulates this")
    return browser.page


def find_label_collisions(page):
    """Return the text of each chart label that overlaps another or extends off the screen."""
    return page.evaluate(LABEL_COLLISIONS_SCRIPT)


def test_3d_chart_rotates_by_drag_and_arrow_keys(open_report):
    page = open_report("two features")
    chart, surface = "#fit .solid svg", "#fit .solid .surface"
    surface_paths = [page.get_path_data(surface)]
    page.drag(chart, 100, 20)
    surface_paths.append(page.get_path_data(surface))
    page.focus(chart)
    page.press_keys("ArrowLeft")
    surface_paths.append(page.get_path_data(surface))
    assert len(set(surface_paths)) == 3
    script = "(chart) => [...chart.querySelectorAll('text')].map((text) => text.textContent)"
    assert {"area", "age", "price"} <= set(page.evaluate_on(chart, script))


@pytest.mark.parametrize("width", [360, 1200])
@pytest.mark.parametrize("kind", ["long", "chinese", "timestamps", "date", "two features", "lasso"])
def test_labels_neither_overlap_nor_overflow(open_report, kind, width):
    page = open_report(kind, width)
    assert find_label_collisions(page) == []
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def test_markup_in_column_name_is_displayed_not_executed(open_report):
    page = open_report("awkward")
    page.click("label:has([value=none])")
    assert page.evaluate("() => window.ran ?? null") is None
    assert page.evaluate("() => document.images.length") == 0
    assert "</script><img src=x" in page.get_text("#overview")


def test_embedded_font_loads(open_report):
    # The statuses are polled, since Firefox sometimes never resolves `document.fonts.ready`.
    script = """async () => {
        const getStatuses = () => [...document.fonts].map((font) => font.status);
        while (getStatuses().some((status) => ["loading", "unloaded"].includes(status))) {
            await new Promise((resolve) => setTimeout(resolve, 20));
        }
        return getStatuses();
    }"""
    assert open_report("chinese").evaluate(script) == ["loaded"]


def print_pages(page):
    """Print `page` to PDF, and return the text of each sheet with its whitespace collapsed."""
    command = [require_executable("pdftotext"), "-", "-"]
    text = subprocess.check_output(command, input=page.print_pdf()).decode()
    text = unicodedata.normalize("NFKC", text)  # Firefox keeps ligatures.
    return [" ".join(sheet.split()) for sheet in text.split("\f")[:-1]]


def test_print_keeps_each_figure_on_one_sheet(open_report):
    sheets = print_pages(open_report("many features"))
    assert 2 <= len(sheets) <= 8
    for title, caption in ("The bowl", "moved onto the cut"), ("Each θ by step", "should end"):
        assert [title in sheet for sheet in sheets] == [caption in sheet for sheet in sheets]


def test_print_shows_both_runs_of_lesson_and_hides_controls(open_report):
    page = open_report("one feature")
    page.click("[data-lesson=momentum]")
    (sheet,) = [sheet for sheet in print_pages(page) if "Play the descent" in sheet]
    for expected in "The loss surface", "The fit", "excess loss", "Pinned run", "Momentum β":
        assert expected in sheet
    assert sheet.count("Converged at step") == 2
    assert not re.search("Reset|Swap|Tune|Why scale", sheet)


def test_figures_render_without_javascript(chromium_page, browser, fit_of, tmp_path):
    path = tmp_path / "report.html"
    fit_of("many features").report(path)
    with browser.playwright_browser.new_page(java_script_enabled=False, offline=True) as page:
        page.goto(path.as_uri())
        assert not page.is_visible("#player")
        assert page.locator("figure:visible .frame").count() >= 12


def test_chart_colors_follow_css_variables(open_report):
    page = open_report("one feature")
    page.evaluate_on("html", "(root) => root.style.setProperty('--ink', 'rgb(1, 2, 3)')")
    stroke = page.evaluate_on("#player .ring path", "(path) => getComputedStyle(path).stroke")
    assert stroke == "rgb(1, 2, 3)"


def test_3d_chart_marks_points_below_surface_and_stays_valid_when_rotated(open_report, fit_of):
    page = open_report("two features")
    result = fit_of("two features")._result
    chart = "#fit .solid svg"
    expected_count = np.sum(result.sample.y < result.model.compute_fitted_values(result.sample.x))
    assert page.get_path_data(f"{chart} .below-surface").count("M") == expected_count
    page.focus(chart)
    for key in ["ArrowUp"] * 3 + ["ArrowLeft"] * 14:
        page.press_keys(key)
        assert "NaN" not in page.evaluate_on(chart, "(chart) => chart.innerHTML")
        assert find_label_collisions(page) == []


def test_notebook_player_works_in_iframe_without_leaking_styles(browser, fit_of, tmp_path):
    path = tmp_path / "notebook.html"
    cells = 2 * fit_of("awkward").player()._repr_html_()
    path.write_text(f'<meta charset="utf-8"><h2>Notebook heading</h2>{cells}', "utf-8")
    browser.open_file(path)
    script = """({ contentDocument: cell }) => {
        for (let step = 0; step < 3; step++) cell.querySelector("#next-step").click();
        return cell.querySelector("#readout").innerText;
    }"""
    assert browser.evaluate_on("iframe:last-of-type", script).startswith("step 3,")
    assert browser.is_visible("h2")
    assert browser.evaluate("() => document.styleSheets.length") == 0


def test_notebook_player_works_in_sandbox_without_storage(chromium_page, fit_of):
    cell = fit_of("one feature").player()._repr_html_()
    chromium_page.set_content(cell.replace("<iframe", '<iframe sandbox="allow-scripts"', 1))
    iframe = chromium_page.frame_locator("iframe")
    iframe.locator("#rate").fill("100")
    iframe.locator("#next-step").click()
    assert iframe.locator("#readout").inner_text().startswith("step 1,")


def test_term_column_stays_fixed_when_table_scrolls(open_report):
    page = open_report("many features", 360)
    table = "#coefficients .table"
    name_cell, value_cell = f"{table} tbody th", f"{table} tbody td:last-child"
    initial_name_x, initial_value_x = (page.get_box(cell)["x"] for cell in (name_cell, value_cell))
    page.evaluate_on(table, "(table) => { table.scrollLeft = 150; }")
    assert page.get_box(name_cell)["x"] == initial_name_x
    assert page.get_box(value_cell)["x"] < initial_value_x


def test_print_layout_avoids_page_breaks_in_small_tables(chromium_page, open_report):
    open_report("two features")
    chromium_page.emulate_media(media="print")
    break_values = chromium_page.eval_on_selector_all(
        ".table", "(tables) => tables.map((table) => getComputedStyle(table).breakInside)"
    )
    assert set(break_values) == {"avoid"}
