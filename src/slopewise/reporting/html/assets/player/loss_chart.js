// The chart of the excess loss by step, whose axes the current and the pinned run share.

const MAX_LINEAR_STEP_COUNT = 2000;
const MAX_LINEAR_STEP_RATIO = 15; // A run that is shorter by more would be too narrow to read.
const MAX_VISIBLE_LOSS_GROWTH = 1e6;

class LossChart {
  /**
   * @param {HTMLElement} figure
   * @param {object} data `PlayerData.script_data` in player.py.
   */
  constructor(figure, data) {
    this.figure = figure;
    this.data = data;
  }

  /** Draw axes that cover all of `runs`. */
  setRuns(runs) {
    const { figure, data } = this;
    const initialLoss = Math.max(...runs.map((run) => run.frames[0].excessLoss));
    // Below this, an excess loss is rounding error.
    this.minExcessLoss = Math.max(1e-16 * runs[0].problem.minLoss, 1e-24 * initialLoss, 1e-290);
    const exponents = runs.flatMap((run) => run.frames.map(({ excessLoss }) =>
      this.#computeExponent(Math.min(excessLoss, MAX_VISIBLE_LOSS_GROWTH * initialLoss, 1e300))));
    const [low, high] = [Math.min(...exponents), Math.max(...exponents)];
    const margin = Math.max(0.05 * (high - low), (2 - (high - low)) / 2);
    this.yLimits = [low - margin, high + margin];

    const stepCounts = runs.map((run) => Math.max(run.lastFrame.step, 1));
    const stepCount = Math.max(...stepCounts);
    this.hasLogSteps = stepCount > MAX_LINEAR_STEP_COUNT
      || stepCount > Math.max(MAX_LINEAR_STEP_RATIO * Math.min(...stepCounts), 100);
    const [first, last] = [0, stepCount].map((step) => this.#scaleStep(step));
    this.xLimits = [-0.03, 1.03].map((fraction) => interpolateValue(fraction, [first, last]));
    const xTicks = this.hasLogSteps
      ? computeLogTicks(this.xLimits, 6)
      : computeLinearTicks(this.xLimits, 5, data.magnitudeSuffixes, 1);
    drawAxes(figure, xTicks, computeLogTicks(this.yLimits, 6));
    figure.querySelector(".x-name").textContent = data.messages[this.hasLogSteps ? "logStepAxis" : "stepAxis"];
  }

  #computeExponent(excessLoss) {
    return Math.log10(Math.max(excessLoss, this.minExcessLoss));
  }

  /** Return the axis coordinate of `step`. A log axis draws step 0 where 0.5 would be. */
  #scaleStep(step) {
    return this.hasLogSteps ? Math.log10(Math.max(step, 0.5)) : step;
  }

  /** Draw the `frames` of the current run, and the `pinnedFrames` of the pinned one. */
  drawFrames(frames, pinnedFrames) {
    const projectFrame = ({ step, excessLoss }) => [
      normalizeValue(this.#scaleStep(step), this.xLimits),
      normalizeValue(this.#computeExponent(excessLoss), this.yLimits),
    ];
    drawTrajectory(this.figure, ".pinned", pinnedFrames.map(projectFrame));
    drawTrajectory(this.figure, ".current", frames.map(projectFrame));
    updateOutOfViewBadge(this.figure, isPointInView(projectFrame(frames.at(-1))));
  }
}
