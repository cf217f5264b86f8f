// The player's state, and the wiring between its controls, runs and charts.

/**
 * @typedef {object} PlayerState Everything that survives a reload.
 * @property {Settings} settings
 * @property {?Settings} pinnedSettings
 * @property {?string} lesson The lesson whose pair of runs is shown, until either changes.
 */

/** Return the `PlayerState` saved under `key`, or null. A sandboxed frame has no storage. */
function loadState(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

function saveState(key, state) {
  try {
    sessionStorage.setItem(key, JSON.stringify(state));
  } catch {
    // Without storage, the settings last until the page is reloaded.
  }
}

class PlayerController {
  run = null;
  pinnedRun = null;

  /** @param {HTMLElement} section The section that player.html renders. */
  constructor(section) {
    const data = JSON.parse(section.querySelector("script").textContent);
    const [surfaceFigure, fitFigure, lossFigure] = section.querySelectorAll("figure");
    this.section = section;
    this.data = data;
    this.problems = Object.fromEntries(
      Object.keys(data.problem.scalings).map((scale) => [scale, new ScaledProblem(data.problem, scale)]),
    );
    this.fitProblem = this.problems[data.fitSettings.scale];
    this.captionWriter = new CaptionWriter(data.messages);
    this.form = new SettingsForm(section.querySelector("form"), data, (changes) => this.#changeSettings(changes));
    this.surfaceChart = new SurfaceChart(surfaceFigure, data, (theta) => this.#changeStart(theta));
    this.fitChart = new FitChart(fitFigure, data, (theta) => {
      this.#changeStart(theta);
      this.playback.pauseAtStep(0); // The line that the user moved is the one at step 0.
    });
    this.lossChart = new LossChart(lossFigure, data);
    this.playback = new Playback(section, () => this.#drawStep());
    surfaceFigure.addEventListener("viewchange", () => this.#drawStep());
    this.#connectButtons();
    this.#setState(loadState(data.storageKey) ?? { settings: data.fitSettings, pinnedSettings: null, lesson: null });
    section.hidden = false;
  }

  #connectButtons() {
    const onClick = (selector, listener) => {
      for (const button of this.section.querySelectorAll(selector)) button.addEventListener("click", () => listener(button));
    };
    onClick("[data-lesson]", (button) => this.#startLesson(button.dataset.lesson));
    onClick("#restore", () => {
      this.#setState({ settings: this.data.fitSettings, pinnedSettings: null, lesson: null });
      this.playback.pauseAtStep(Infinity);
    });
    onClick("#pin", () => this.#setState({ ...this.state, pinnedSettings: this.state.settings, lesson: null }));
    onClick("#unpin", () => {
      this.#setState({ ...this.state, pinnedSettings: null, lesson: null });
      this.section.querySelector("#pin").focus();
    });
    onClick("#swap", () => {
      this.#setState({ settings: this.state.pinnedSettings, pinnedSettings: this.state.settings, lesson: null });
    });
  }

  #startLesson(lesson) {
    const [pinnedSettings, settings] = buildLessonSettings(lesson, this.problems, this.state.settings);
    this.#setState({ settings, pinnedSettings, lesson });
    if (matchMedia("(prefers-reduced-motion)").matches) this.playback.pauseAtStep(Infinity);
    else this.playback.playFromStep(0);
  }

  #changeSettings(changes) {
    this.#setState({ ...this.state, settings: { ...this.state.settings, ...changes }, lesson: null });
  }

  /** Start from `theta`, which is in the coordinates of the current run. */
  #changeStart(theta) {
    const feasibleTheta = this.run.problem.projectTheta(theta);
    this.#changeSettings({ start: Array.from(this.fitProblem.convertTheta(feasibleTheta, this.run.problem)) });
  }

  /** Return the run for `settings`, computing it unless it is already shown. */
  #getRun(settings) {
    const problem = this.problems[settings.scale];
    return [this.run, this.pinnedRun].find((run) => run?.settings === settings)
      ?? new Run(problem, settings, problem.convertTheta(settings.start, this.fitProblem));
  }

  /** @param {PlayerState} state */
  #setState(state) {
    const run = this.#getRun(state.settings);
    const pinnedRun = state.pinnedSettings && this.#getRun(state.pinnedSettings);
    const runs = [run, pinnedRun].filter(Boolean);
    Object.assign(this, { state, run, pinnedRun });
    saveState(this.data.storageKey, state);
    this.form.showRun(run, this.captionWriter.describeBatch(run.settings.batchSize));
    this.surfaceChart.setRuns(run, pinnedRun, run.problem.convertTheta(this.data.fitSettings.start, this.fitProblem));
    this.lossChart.setRuns(runs);
    this.#showCaptions();
    this.playback.setRuns(runs);
  }

  #showCaptions() {
    const { section, captionWriter, run, pinnedRun } = this;
    const { lesson } = this.state;
    for (const [selector, listedRun] of [["#current-run", run], ["#pinned-run", pinnedRun]]) {
      const item = section.querySelector(selector);
      item.hidden = !listedRun;
      if (!listedRun) continue;
      item.querySelector(".settings").textContent = captionWriter.describeSettings(listedRun);
      item.querySelector(".outcome").textContent = captionWriter.describeOutcome(listedRun);
    }
    for (const button of section.querySelectorAll("[data-lesson]")) {
      button.setAttribute("aria-pressed", button.dataset.lesson === lesson);
    }
    section.querySelector("#lesson").textContent = lesson ? captionWriter.explainLesson(lesson, pinnedRun, run) : "";
    const items = captionWriter.explainRun(run).map((textContent) =>
      Object.assign(document.createElement("li"), { textContent }));
    section.querySelector("#captions").replaceChildren(...items);
  }

  #drawStep() {
    const { run, pinnedRun, playback } = this;
    const frames = run.getFramesThrough(playback.step);
    const pinnedFrames = pinnedRun?.getFramesThrough(playback.step) ?? [];
    const frame = frames.at(-1);
    this.surfaceChart.drawFrames(frames, pinnedFrames);
    this.fitChart.drawFrames(run, frame, pinnedRun, pinnedFrames.at(-1));
    this.lossChart.drawFrames(frames, pinnedFrames);
    const readout = this.captionWriter.describeFrame(run, frame, this.surfaceChart.measureRelativeDistance(frame.theta));
    this.section.querySelector("#readout").textContent = readout;
    playback.slider.setAttribute("aria-valuetext", readout);
  }
}
