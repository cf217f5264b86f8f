// The chart of the fitted curve. For a straight line it adds the residuals, and handles to move it.

const INVERSE_TRANSFORMS = {
  log: Math.exp,
  log2: (value) => 2 ** value,
  log10: (value) => 10 ** value,
  log1p: Math.expm1,
  sqrt: (value) => Math.max(value, 0) ** 2,
};
const LINE_BREAK = [NaN, NaN];

class FitChart {
  /**
   * @param {HTMLElement} figure
   * @param {object} data `PlayerData.script_data` in player.py.
   * @param {function(Float64Array): void} onLineChange Receives a θ of the current run's problem.
   */
  constructor(figure, data, onLineChange) {
    this.figure = figure;
    this.curve = data.curve;
    this.grid = decodeMatrix(data.curve.grid, data.curve.gridColumnCount);
    this.rows = data.curve.isMovable ? decodeMatrix(data.problem.sample.rows, 2) : [];
    this.handles = data.curve.handleValues.map((_, index) => {
      const button = figure.ownerDocument.querySelector("#line-handle").content.firstElementChild.cloneNode(true);
      this.#getOverlay().append(button);
      return new DragHandle(button, ([, y]) => onLineChange(this.#moveLine(index, y)));
    });
  }

  #getOverlay() {
    const frame = this.figure.querySelector(".frame");
    if (!frame.querySelector(".overlay")) frame.insertAdjacentHTML("beforeend", '<div class="overlay"></div>');
    return frame.querySelector(".overlay");
  }

  /** Return the points of the curve for `theta`. The last column of `grid` is the offset. */
  #computeCurve(problem, theta) {
    const { xFractions, gridIndices, transform, targetShift, yLimits } = this.curve;
    const yFractions = this.grid.map((row) => {
      const response = problem.predictResponse(theta, row) + row.at(-1);
      return normalizeValue(transform ? INVERSE_TRANSFORMS[transform](response) - targetShift : response, yLimits);
    });
    return xFractions.map((x, index) => (x === null ? LINE_BREAK : [x, yFractions[gridIndices[index]]]));
  }

  #normalizePoint(x, y) {
    return [normalizeValue(x, this.curve.xLimits), normalizeValue(y, this.curve.yLimits)];
  }

  /** Return the θ of the line through the handles, once the one at `index` is at `yFraction`. */
  #moveLine(index, yFraction) {
    const { problem } = this;
    const { handleValues, yLimits } = this.curve;
    const [x0, x1] = handleValues.map((value) => problem.scaleTerms([value]).at(-1));
    const [y0, y1] = this.handles.map(({ point }, handleIndex) =>
      problem.scaleTarget(interpolateValue(handleIndex === index ? yFraction : point[1], yLimits)));
    if (!problem.data.hasIntercept) return [y0 / x0];
    const slope = (y1 - y0) / (x1 - x0);
    return [y0 - slope * x0, slope];
  }

  /** Draw the curves of `frame` in `run` and of `pinnedFrame` in `pinnedRun`, and the optimum's. */
  drawFrames({ problem }, { theta }, pinnedRun, pinnedFrame) {
    const { figure } = this;
    this.problem = problem;
    const points = this.#computeCurve(problem, theta);
    const pinnedPoints = pinnedRun ? this.#computeCurve(pinnedRun.problem, pinnedFrame.theta) : [];
    setPathData(figure, ".optimum", formatLinePath(this.#computeCurve(problem, problem.optimum)));
    setPathData(figure, ".pinned", formatLinePath(pinnedPoints));
    setPathData(figure, ".current", formatLinePath(points));
    const yFractions = points.map(([, y]) => y);
    updateOutOfViewBadge(figure, yFractions.some((y) => y >= 0) && yFractions.some((y) => y <= 1));

    const locateOnLine = (x) => this.#normalizePoint(x, problem.predictResponse(theta, [x]));
    const residuals = this.rows.flatMap(([x, y]) => [this.#normalizePoint(x, y), locateOnLine(x), LINE_BREAK]);
    setPathData(figure, ".residuals", formatLinePath(residuals));
    this.handles.forEach((handle, index) => handle.setPosition(locateOnLine(this.curve.handleValues[index])));
  }
}
