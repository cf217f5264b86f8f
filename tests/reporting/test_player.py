"""The live player in a browser: its iterates against Python's, its controls, and its lessons."""

import json
import re
from itertools import batched, product

import numpy as np
import pytest
from support import HOUSES_CSV, add_intercept_column

import slopewise as sw
from slopewise.descent.minibatch import MinibatchRunner
from slopewise.i18n import use_locale
from slopewise.plotting import svg
from slopewise.plotting.charts.playback import AnimatedFit
from slopewise.plotting.charts.plot_data import PlotData

pytestmark = [
    pytest.mark.browser,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::slopewise.errors.ConvergenceWarning"),
]

RULES = ["gd", "momentum", "nesterov", "adam"]
SCALES = ["none", "minmax", "standard"]
FEATURES = ["area", "age", "district"]
START_HANDLE = "#player figure:nth-child(1) .handle"
LINE_HANDLE = "#player figure:nth-child(2) .handle:last-child"
RUN_SCRIPT = """(changes) => {
    const { run: shownRun, problems, fitProblem } = document.querySelector("#player").controller;
    const settings = { ...shownRun.settings, ...changes };
    const problem = problems[settings.scale];
    const start = problem.convertTheta(settings.start, fitProblem);
    const run = new shownRun.constructor(problem, settings, start);
    return JSON.stringify({
        steps: run.frames.map((frame) => frame.step),
        thetas: run.frames.map((frame) => Array.from(frame.theta)),
        losses: run.frames.map((frame) => Math.min(problem.minLoss + frame.excessLoss, 1e300)),
        stableRate: run.stableRate,
    });
}"""


def compute_page_run(page, **changes):
    """Return the frames of the run that the page computes for its settings with `changes`."""
    return json.loads(page.evaluate(RUN_SCRIPT, changes))


def get_settings(page):
    return page.evaluate_on("#player", "(player) => player.controller.state.settings")


def get_paths(page, run_name="current"):
    """Return the path data of a run on the surface, of its fitted curve, and of its loss curve."""
    selectors = [f"#player figure:nth-child({number}) .{run_name} path" for number in (1, 2, 3)]
    return [page.get_path_data(selector) for selector in selectors]


def parse_points(path_data):
    return np.array(re.findall(r"(-?\d+) (-?\d+)", path_data), float)


def parse_number(pattern, text):
    """Return the number in `text` at the `#` in the regular expression `pattern`."""
    number = re.search(pattern.replace("#", r"([\d,]*\.?\d+(?:e-?\d+)?)"), text)[1]
    return float(number.replace(",", ""))


def set_slider(page, selector, value):
    page.evaluate_on(
        selector,
        f"(slider) => {{ slider.value = {value};"
        "slider.dispatchEvent(new Event('input', { bubbles: true })); }",
    )


def start_lesson(page, lesson):
    """Press the button of `lesson`, and go to its last step."""
    page.click(f"[data-lesson={lesson}]")
    set_slider(page, "#step", "slider.max")


def fit_or_diverge(*arguments, **options):
    try:
        return sw.fit(*arguments, **options)
    except sw.DivergenceError as error:
        return error.fit


def assert_run_matches_descent(run, descent):
    """Assert that the page's `run` has each θ and loss of `descent`, to a relative 1e-9."""
    trajectory = descent.trajectory
    assert run["steps"][-1] == descent.iterations
    indices = np.searchsorted(trajectory.step, run["steps"])
    expected_thetas = trajectory.theta[indices]
    errors = np.abs(run["thetas"] - expected_thetas).max(axis=0)
    assert (errors <= 1e-9 * np.abs(expected_thetas).max(axis=0)).all()
    np.testing.assert_allclose(run["losses"], trajectory.loss[indices], rtol=1e-9)
    assert run["stableRate"] == (descent.stable_rate and pytest.approx(descent.stable_rate, 1e-9))


def generate_page_permutations(row_count):
    """Yield the order of the rows in each epoch, by the page's shuffle."""
    order = list(range(row_count))
    random_state = 123456789
    while True:
        for index in range(row_count - 1, 0, -1):
            random_state = random_state * 48271 % (2**31 - 1)
            other_index = int(random_state / (2**31 - 1) * (index + 1))
            order[index], order[other_index] = order[other_index], order[index]
        yield list(order)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"ridge": 0.1, "weights": "trust"}, {"no_intercept": True}, {"absorb": "district"}],
    ids=str,
)
def test_iterates_match_python_for_every_rule_scaling_and_batch_size(
    open_report, flats, monkeypatch, options
):
    def iter_page_epochs(runner):
        rows = runner._fetch_rows(np.arange(len(flats)))
        for order in generate_page_permutations(len(flats)):
            yield iter([tuple(array[order] for array in rows)])

    monkeypatch.setattr(MinibatchRunner, "_iter_shuffled_epochs", iter_page_epochs)
    options = options | {"features": FEATURES[:2] if "absorb" in options else FEATURES}
    page = open_report(sw.fit(flats, "price", **options))
    for rule, scale, batch_size in product(RULES, SCALES, [None, 1, 7]):
        learning_rate = 1e-8 if scale == "none" else 0.005
        settings = {"rule": rule, "scale": scale, "batchSize": batch_size, "momentum": 0.7}
        run = compute_page_run(page, learningRate=learning_rate, stepCount=150, **settings)
        expected_fit = sw.fit(
            flats,
            "price",
            solver=rule,
            scale=scale,
            batch_size=batch_size,
            learning_rate=learning_rate,
            momentum=None if rule == "gd" else 0.7,
            iterations=150,
            **options,
        )
        assert_run_matches_descent(run, expected_fit.descent)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["many features", "lasso", "short", "polynomial", "intercept only", "200 terms"]
)
def test_player_opens_on_descent_of_fit(open_report, fit_of, kind):
    page = open_report(kind)
    descent = fit_of(kind).descent
    assert_run_matches_descent(compute_page_run(page), descent)
    assert page.get_text("#current-run .outcome").startswith("Converged") == descent.converged
    assert parse_number("loss #", page.get_text("#readout")) == pytest.approx(descent.loss, 1e-5)


@pytest.mark.slow
def test_player_projects_steps_of_positive_fit(open_report, flats):
    fit = sw.fit(flats, "price", features=["area", "age"], positive=True, init=[0, 1, 5e4])
    assert fit.coefficients["age"] == 0
    assert_run_matches_descent(compute_page_run(open_report(fit)), fit.descent)


@pytest.mark.slow
def test_player_reproduces_tuned_adam_from_given_start(open_report, flats):
    options = {"scale": "minmax", "scale_target": True, "init": [0.5, 1, 1], "solver": "adam"}
    fit = sw.fit(flats, "price", features=["area", "age"], **options)
    assert_run_matches_descent(compute_page_run(open_report(fit)), fit.descent)


@pytest.mark.slow
def test_minibatches_from_subset_of_rows_average_to_gradient_of_table(open_report):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6_000, 39))
    y = x @ rng.normal(size=39) + rng.normal(size=6_000)
    page = open_report(sw.fit(x, y, scale="none", ridge=0.1))
    assert "the values of 479 training rows, drawn at random" in page.get_text("#player-notes")
    # At a tiny rate, the steps of one epoch add up to those along the mean gradient.
    settings = {"rule": "gd", "learningRate": 1e-12, "batchSize": 1, "stepCount": 479}
    theta = compute_page_run(page, **settings)["thetas"][-1]
    np.testing.assert_allclose(theta, 479e-12 * add_intercept_column(x).T @ y / len(y), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        *("category", "log target", "no intercept", "all slopes zero", "huber", "quantile"),
        *("minibatch", "no steps", "overflowed", "perfect", "constant target", "two rows"),
    ],
)
def test_every_lesson_draws_valid_charts_for_unusual_fit(open_report, kind):
    page = open_report(kind)
    script = """(player) => [null, ...player.querySelectorAll("[data-lesson]")].map((button) => {
        button?.click();
        player.controller.playback.pauseAtStep(Infinity);
        return player.innerText + player.querySelector(".panels").innerHTML;
    }).join()"""
    assert not re.findall(r"NaN|undefined|null|Infinity|\{", page.evaluate_on("#player", script))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["category", "log target", "interaction", "ridge", "huber"])
def test_converged_curve_matches_curve_in_python(open_report, fit_of, kind):
    chart = AnimatedFit(PlotData(fit_of(kind)._result)).background_chart
    expected_points = parse_points(*svg.format_mark_paths(chart, chart.marks[-1]))
    actual_points = parse_points(get_paths(open_report(kind))[1])
    np.testing.assert_allclose(actual_points, expected_points, atol=1)


@pytest.mark.slow
def test_other_loss_is_declared_and_has_no_minibatches(open_report):
    page = open_report("huber")
    assert "a squared loss with the same optimum" in page.get_text("#player-notes")
    assert not page.is_visible("#batch-setting")
    assert not page.is_visible("[data-lesson=noise]")


@pytest.mark.slow
def test_each_control_changes_only_its_setting_and_survives_reload(open_report):
    page = open_report("two features")
    actions = [
        ("rule", "nesterov", lambda: page.click("label:has([value=nesterov])")),
        ("learningRate", 0.0123, lambda: page.enter_text("[name=learningRate]", "0,0123")),
        ("batchSize", 16, lambda: set_slider(page, "[data-setting=batchSize]", 4)),
        ("batchSize", 7, lambda: page.enter_text("[name=batchSize]", "7")),
        ("momentum", 0.5, lambda: set_slider(page, "[data-setting=momentum]", 0.5)),
        ("scale", "minmax", lambda: page.click("label:has([value=minmax])")),
        ("stepCount", 1200, lambda: page.enter_text("[name=stepCount]", "1,200")),
    ]
    initial_settings = get_settings(page)
    expected_settings = dict(initial_settings)
    page.click("#pin")
    for name, value, perform_action in actions:
        previous_paths = get_paths(page)
        perform_action()
        expected_settings[name] = value
        assert get_settings(page) == expected_settings
        assert get_paths(page) != previous_paths

    expected_paths = get_paths(page), get_paths(page, "pinned")
    page.reload()
    assert get_settings(page) == expected_settings
    assert (get_paths(page), get_paths(page, "pinned")) == expected_paths
    assert page.get_value("[name=learningRate]") == "0.0123"
    page.click("#swap")
    assert get_settings(page) == initial_settings
    page.click("#swap")
    page.click("#restore")
    assert get_settings(page) == initial_settings
    assert not page.is_visible("#pinned-run")


@pytest.mark.slow
def test_invalid_text_is_marked_and_changes_nothing(open_report):
    page = open_report("one feature")
    page.click("label:has([value=momentum])")
    expected_settings = get_settings(page)
    texts = {"learningRate": "-1", "momentum": "1", "batchSize": "0", "stepCount": "x"}
    for name, text in texts.items():
        page.enter_text(f"[name={name}]", text)
        assert page.is_visible(f"[name={name}]:invalid")
    assert get_settings(page) == expected_settings


@pytest.mark.slow
def test_stable_limit_mark_separates_divergent_rates(open_report):
    page = open_report("one feature")
    assert page.get_text("#stable-limit") == "stable limit 2"
    slider, mark = page.get_box("#rate"), page.get_box("#stable-limit")
    limit_position = 400 * (mark["right"] - slider["left"] - 8) / (slider["width"] - 16)
    for offset, outcome in (-2, "Converged"), (2, "Diverged"):
        set_slider(page, "#rate", round(limit_position) + offset)
        assert page.get_text("#current-run .outcome").startswith(outcome)
    assert page.is_visible("#player .cue")
    page.click("label:has([value=adam])")
    assert not page.is_visible("#stable-limit")


@pytest.mark.slow
def test_stable_limit_is_that_of_batch_size_and_is_safe_for_every_rule(open_report):
    fit = fit_or_diverge(HOUSES_CSV, "price", batch_size=1, learning_rate=0.5, epochs=5)
    page = open_report(fit)
    assert page.get_text("#current-run .outcome").startswith("Diverged")
    limit = parse_number("limit #", page.get_text("#stable-limit"))
    assert limit == pytest.approx(fit.descent.stable_rate, rel=1e-3)
    assert limit < 0.5
    for rule, batch_size, momentum in product(RULES[:3], [1, 8, 100], [0.5, 0.99]):
        settings = {"rule": rule, "batchSize": batch_size, "momentum": momentum, "stepCount": 3000}
        stable_rate = compute_page_run(page, **settings)["stableRate"]
        run = compute_page_run(page, learningRate=0.95 * stable_rate, **settings)
        assert run["losses"][-1] < 10 * run["losses"][0]


@pytest.mark.slow
def test_stable_limit_is_safe_when_page_holds_fewer_rows_than_terms(open_report):
    page = open_report("200 terms")
    settings = {"rule": "gd", "batchSize": 1}
    stable_rate = compute_page_run(page, stepCount=0, **settings)["stableRate"]
    losses = compute_page_run(page, learningRate=0.99 * stable_rate, stepCount=500, **settings)[
        "losses"
    ]
    assert losses[-1] < losses[0]


@pytest.mark.slow
def test_step_reset_and_play_move_through_steps(open_report, fit_of):
    page = open_report("short")
    page.click("#reset")
    assert page.get_text("#readout").startswith("step 0,")
    initial_paths = get_paths(page)
    for _ in range(3):
        page.click("#next-step")
    assert all(map(str.__ne__, initial_paths, get_paths(page), strict=True))
    loss = parse_number("step 3, loss #", page.get_text("#readout"))
    assert loss == pytest.approx(fit_of("short").history.loss[3], rel=1e-5)

    set_slider(page, "#step", 90)
    script = """(button) => new Promise((resolve) => {
        button.click();
        const label = button.textContent;
        setInterval(() => button.textContent === "Play" && resolve(label), 20);
    })"""
    assert page.evaluate_on("#play", script) == "Pause"
    assert page.get_text("#readout").startswith("step 100,")


@pytest.mark.slow
def test_step_button_reaches_steps_between_recorded_frames(open_report, flats):
    fit = sw.fit(flats, "price", features="area", learning_rate=1e-4, iterations=20_000)
    page = open_report(fit)
    set_slider(page, "#step", 800)
    step = int(parse_number("step #", page.get_text("#readout"))) + 1
    page.click("#next-step")
    loss = parse_number(f"step {step:,}, loss #", page.get_text("#readout"))
    assert loss == pytest.approx(fit.history.loss[step], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("pointer_type", ["mouse", "touch"])
def test_dragged_start_follows_pointer_and_begins_path(open_report, pointer_type):
    page = open_report("many features", 360)
    initial_x, initial_y = page.locate_center(START_HANDLE)
    page.drag(START_HANDLE, 30, -16, pointer_type)
    box = page.get_box(START_HANDLE)
    center = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    assert center == pytest.approx((initial_x + 30, initial_y - 16), abs=1.5)
    area = page.get_box("#player .overlay")
    path_start = parse_points(get_paths(page)[0])[0] / 4000 * [area["width"], area["height"]]
    assert tuple(np.add(path_start, [area["x"], area["y"]])) == pytest.approx(center, abs=1)


@pytest.mark.slow
def test_line_moved_by_hand_shows_its_residuals_and_loss(open_report, flats):
    page = open_report("one feature")
    page.drag(LINE_HANDLE, 0, 60, "touch")
    area, price = flats["area"].to_numpy(), flats["price"].to_numpy()
    x = add_intercept_column((area - area.mean()) / area.std())
    residuals = price - x @ get_settings(page)["start"]
    loss = parse_number("step 0, loss #", page.get_text("#readout"))
    assert loss == pytest.approx(np.mean(residuals**2) / 2, rel=1e-5)
    assert loss > 2 * parse_number("best #", page.get_text("#readout"))
    segments = batched(parse_points(page.get_path_data("#player .residuals path")), 2, strict=True)
    lengths = [line_end[1] - row_end[1] for row_end, line_end in segments]
    assert np.corrcoef(lengths, residuals)[0, 1] > 0.9999


@pytest.mark.slow
def test_player_is_operable_by_keyboard(open_report):
    page = open_report("one feature")
    page.focus("[name=scale]:checked")
    keys_by_control = {
        "scaling": ["ArrowLeft"],
        "rule": ["Tab", "ArrowRight"],
        "rate slider": ["Tab", "ArrowLeft"],
        "tune button": ["Tab", "Tab", "Enter"],
        "momentum slider": ["Tab", "ArrowLeft"],
        "batch slider": ["Tab", "Tab", "ArrowLeft"],
        "step button": ["Tab", "Tab", "Tab", "Tab", "Enter"],
        "step slider": ["Tab", "Tab", "Tab", "ArrowRight"],
        "start handle": ["Tab", "ArrowRight"],
    }
    for control, keys in keys_by_control.items():
        previous_paths = get_paths(page)
        page.press_keys(*keys)
        assert get_paths(page) != previous_paths, control
    previous_start = get_settings(page)["start"]
    page.focus(LINE_HANDLE)
    page.press_keys("ArrowUp")
    assert get_settings(page)["start"][1] > previous_start[1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one feature", "many features"])
def test_distance_agrees_with_drawn_path(open_report, kind):
    page = open_report(kind)
    for scale in SCALES:
        page.click(f"label:has([value={scale}])")
        page.click("#tune")
        set_slider(page, "#step", 2)
        area = page.get_box("#player .overlay")
        offsets = parse_points(get_paths(page)[0]) - parse_points(
            page.get_path_data("#player .ring path")
        )
        distances = np.hypot(*(offsets * [area["width"], area["height"]]).T)
        percentage = parse_number("chart: <?#%", page.get_text("#readout"))
        assert percentage == pytest.approx(100 * distances[-1] / distances[0], rel=0.05, abs=0.2)


@pytest.mark.slow
def test_lessons_are_pairs_with_step_counts_of_python(open_report):
    page = open_report(sw.fit(HOUSES_CSV, "price"))
    for lesson in "rate", "momentum":
        start_lesson(page, lesson)
        state = page.evaluate_on("#player", "(player) => player.controller.state")
        step_counts = []
        for run_name, settings in (
            ("pinned", state["pinnedSettings"]),
            ("current", state["settings"]),
        ):
            descent = sw.fit(
                HOUSES_CSV,
                "price",
                solver=settings["rule"],
                scale=settings["scale"],
                learning_rate=settings["learningRate"],
                momentum=None if settings["rule"] == "gd" else settings["momentum"],
            ).descent
            outcome = page.get_text(f"#{run_name}-run .outcome")
            assert outcome == f"Converged at step {descent.iterations:,}."
            step_counts.append(descent.iterations)
        assert step_counts[0] > 2 * step_counts[1]
        assert "Watch" in page.get_text("#lesson")
    assert step_counts[0] == 129

    start_lesson(page, "noise")
    assert "what remains is noise" in page.get_text("#current-run")
    pinned_y, noisy_y = (
        parse_points(get_paths(page, name)[2])[:, 1] for name in ("pinned", "current")
    )
    assert (np.diff(pinned_y) >= 0).all()
    assert np.mean(np.diff(noisy_y) < -10) > 0.2
    page.click("#tune")
    assert not page.get_text("#lesson")


@pytest.mark.slow
def test_scaling_lesson_compares_unscaled_with_standardized_on_one_axis(open_report, flats):
    options = {"features": ["area", "age"], "scale_target": True}
    page = open_report(sw.fit(flats, "price", scale="minmax", init=[0.5, 1, 1], **options))
    start_lesson(page, "scaling")
    assert "no scaling" in page.get_text("#pinned-run")
    assert "standard scaling" in page.get_text("#current-run")
    unscaled, standardized = (
        parse_points(get_paths(page, name)[2]) for name in ("pinned", "current")
    )
    np.testing.assert_array_equal(unscaled[0], standardized[0])
    assert standardized[-1, 1] > unscaled[-1, 1]  # SVG's y points down.

    page.click("#swap")
    page.click("#unpin")
    settings = get_settings(page)
    init = compute_page_run(page, stepCount=0)["thetas"][0]
    options |= {"scale": "none", "init": init, "learning_rate": settings["learningRate"]}
    expected_step = sw.fit(flats, "price", iterations=1, **options).descent.steps_left
    estimated_step = parse_number("about step #", page.get_text("#current-run"))
    assert estimated_step == pytest.approx(expected_step, rel=0.06)


@pytest.mark.slow
def test_overshoot_count_follows_learning_rate(open_report):
    page = open_report("one feature")
    for learning_rate, expected_count in ("0.4", 0), ("1.7", 20):
        page.enter_text("[name=learningRate]", learning_rate)
        assert f"overshoots in {expected_count} of the first 20" in page.get_text("#captions")


@pytest.mark.slow
def test_chinese_player_has_no_english_and_spaces_its_numbers(open_report):
    with use_locale("zh"):
        page = open_report(sw.fit({"面积": [1, 2, 3, 5], "月租": [3, 4, 8, 9]}))
    for lesson in "rate", "scaling", "momentum", "noise":
        start_lesson(page, lesson)
        text = page.get_text("#player")
        assert set(re.findall("[A-Za-z]{2,}", text)) == {"Nesterov", "Adam"}
        assert not re.search(r"[\u4e00-\u9fff]\d|\d[\u4e00-\u9fff]", text)
    assert "随机梯度下降" in text


@pytest.mark.slow
def test_player_fits_on_one_phone_screen(open_report):
    page = open_report("one feature", 360)
    extra_height = (page.evaluate("() => innerWidth") - 360) * (3 / 8 + 1 / 3)  # of the charts
    height = page.get_box("#player .panels")["bottom"] - page.get_box("#player form")["top"]
    assert height <= 640 + extra_height
