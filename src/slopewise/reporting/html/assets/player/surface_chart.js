// The chart of the loss surface, with the paths of the runs and a handle on the starting point.

class SurfaceChart {
  /**
   * @param {HTMLElement} figure
   * @param {object} data `PlayerData.script_data` in player.py.
   * @param {function(Float64Array): void} onStartChange Receives a θ of the current run's problem.
   */
  constructor(figure, data, onStartChange) {
    this.figure = figure;
    this.data = data;
    const moveStart = (point) => onStartChange(this.view.moveTheta(this.run.initialTheta, point));
    this.handle = new DragHandle(figure.querySelector(".handle"), moveStart, () => {
      this.#drawSurface();
      figure.dispatchEvent(new Event("viewchange"));
    });
  }

  /** Show the surface of `run`. `defaultStart` is the fit's initial θ in its coordinates. */
  setRuns(run, pinnedRun, defaultStart) {
    Object.assign(this, { run, pinnedRun, defaultStart });
    if (!this.handle.isDragging) this.#drawSurface(); // The axes must not move under the pointer.
  }

  /** Return the θ of `frames`, which belong to `run`, in the coordinates of the current run. */
  #convertFrames(run, frames) {
    return frames.map(({ theta }) => this.run.problem.convertTheta(theta, run.problem));
  }

  #drawSurface() {
    const { figure, data } = this;
    const { problem } = this.run;
    const visibleThetas = [this.run, this.pinnedRun].filter(Boolean).flatMap((run) =>
      this.#convertFrames(run, run.hasDiverged ? run.frames.slice(0, 1) : run.frames));
    const View = problem.parameterCount === 1 ? CurveView : ContourView;
    this.view = new View(problem, this.defaultStart, visibleThetas);
    drawAxes(figure, ...this.view.limits.map((limits) => computeLinearTicks(limits, 5, data.magnitudeSuffixes)));
    setPathData(figure, ".contours", this.view.computeContours().map(formatLinePath).join(""));
    setPathData(figure, ".ring", formatDotsPath([this.view.projectTheta(problem.optimum)]));
    figure.querySelector(".x-name").textContent = problem.axisLabels[0];
    figure.querySelector(".y-name").textContent = problem.axisLabels[1];
    figure.querySelector(".unequal-scales").hidden = this.view.hasEqualScales;
  }

  /** Draw the `frames` of the current run, and the `pinnedFrames` of the pinned one. */
  drawFrames(frames, pinnedFrames) {
    const { figure, view } = this;
    const projectFrames = (run, runFrames) => this.#convertFrames(run, runFrames).map((theta) => view.projectTheta(theta));
    const points = projectFrames(this.run, frames);
    drawTrajectory(figure, ".pinned", projectFrames(this.pinnedRun, pinnedFrames));
    drawTrajectory(figure, ".current", points);
    this.handle.setPosition(points[0]);
    updateOutOfViewBadge(figure, isPointInView(points.at(-1)));
  }

  /** Return the drawn distance from `theta` to the optimum, relative to that from the start. */
  measureRelativeDistance(theta) {
    return this.view.measureDistance(theta) / this.view.measureDistance(this.run.initialTheta);
  }
}
