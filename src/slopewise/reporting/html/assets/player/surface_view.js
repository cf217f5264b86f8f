// The geometry of the loss surface chart: a plane through the optimum, and its contours.

const ASPECT_RATIO = 4 / 3;
const MAX_AXIS_STRETCH = 12; // The axes share one scale unless that stretches either by more.
const ZOOM_FACTOR = 1.5;
const MAX_ZOOM_COUNT = 12;
const RAY_COUNT = 96;
const CONTOUR_RADII = [0.06, 0.15, 0.3, 0.45, 0.6, 0.77, 0.96, 1.15, 1.4, 1.7, 2.1, 2.6];

/** The view of two or more parameters, along the two directions in `problem.viewBasis`. */
class ContourView {
  /**
   * @param {ScaledProblem} problem
   * @param {Float64Array} defaultStart Sets the smallest limits, so that they seldom change.
   * @param {Float64Array[]} visibleThetas The limits grow to cover these.
   */
  constructor(problem, defaultStart, visibleThetas) {
    this.problem = problem;
    this.basis = problem.viewBasis;
    let spans = this.#projectOffset(defaultStart).map((offset) => 1.3 * Math.abs(offset));
    const largestSpan = Math.max(...spans) || 1;
    spans = spans.map((span) => (span > 1e-12 * largestSpan ? span : largestSpan));
    const equalHeight = Math.max(spans[0] / ASPECT_RATIO, spans[1]);
    const equalSpans = [equalHeight * ASPECT_RATIO, equalHeight];
    this.hasEqualScales = problem.conditionNumber < MAX_AXIS_STRETCH
      || equalSpans.every((span, axis) => span <= MAX_AXIS_STRETCH * spans[axis]);
    spans = this.hasEqualScales ? equalSpans : this.#widenSteepAxis(spans, equalSpans);

    const offsets = visibleThetas.map((theta) => this.#projectOffset(theta));
    const zooms = spans.map((span, axis) => computeZoom(offsets.map((offset) => offset[axis]), span));
    this.halfSpans = spans.map((span, axis) => span * (this.hasEqualScales ? Math.max(...zooms) : zooms[axis]));
    const center = problem.parameterCount === 2 ? problem.optimum : [0, 0];
    this.limits = this.halfSpans.map((span, axis) => [center[axis] - span, center[axis] + span]);
  }

  /** Widen `spans`, up to `equalSpans`, so that contours look narrower along the steeper axis. */
  #widenSteepAxis(spans, equalSpans) {
    const slopes = this.basis.map((direction) =>
      Math.sqrt(Math.abs(computeDot(direction, multiplyMatrix(this.problem.hessian, direction)))));
    const [flatAxis, steepAxis] = slopes[0] < slopes[1] ? [0, 1] : [1, 0];
    const preferredSpan = (1.5 * spans[flatAxis] * slopes[flatAxis]) / slopes[steepAxis];
    return spans.with(steepAxis, clampValue(preferredSpan, spans[steepAxis], equalSpans[steepAxis]));
  }

  #projectOffset(theta) {
    const offset = addScaled(theta, -1, this.problem.optimum);
    return this.basis.map((direction) => computeDot(offset, direction));
  }

  /** Return the point at which `theta` is drawn. */
  projectTheta(theta) {
    return this.#projectOffset(theta).map((offset, axis) => 0.5 + offset / (2 * this.halfSpans[axis]));
  }

  /** Return `theta` moved within the plane of the view, so that it is drawn at `point`. */
  moveTheta(theta, point) {
    return this.projectTheta(theta).reduce((moved, coordinate, axis) =>
      addScaled(moved, 2 * this.halfSpans[axis] * (point[axis] - coordinate), this.basis[axis]), theta);
  }

  /** Return the distance on the screen from `theta` to the optimum, in chart heights. */
  measureDistance(theta) {
    const [x, y] = this.projectTheta(theta);
    return Math.hypot(ASPECT_RATIO * (x - 0.5), y - 0.5);
  }

  /** Return the points of each contour. */
  computeContours() {
    const { problem } = this;
    // The Hessian in units of the half-spans, and the axes of its elliptical contours.
    const directions = this.basis.map((direction, axis) => direction.map((value) => value * this.halfSpans[axis]));
    const [[xx, xy], [, yy]] = directions.map((direction) =>
      multiplyMatrix(directions, multiplyMatrix(problem.hessian, direction)));
    const steepCurvature = (xx + yy) / 2 + Math.hypot((xx - yy) / 2, xy);
    const flatCurvature = Math.max(xx + yy - steepCurvature, 1e-10 * steepCurvature);
    const elongation = Math.sqrt(steepCurvature / flatCurvature);
    const tilt = Math.atan2(2 * xy, xx - yy) / 2;
    const rays = Array.from({ length: RAY_COUNT + 1 }, (_, index) => {
      const angle = (2 * Math.PI * index) / RAY_COUNT;
      const [across, along] = [Math.cos(angle), elongation * Math.sin(angle)];
      return [across * Math.cos(tilt) - along * Math.sin(tilt), across * Math.sin(tilt) + along * Math.cos(tilt)];
    });
    return CONTOUR_RADII.map((radius) => rays.map(([x, y]) => {
      let length = radius;
      if (!problem.data.isSmooth) {
        const ray = addScaled(directions[0].map((value) => x * value), y, directions[1]);
        length = findLassoContourRadius(problem, ray, steepCurvature, radius);
      }
      return [0.5 + (length * x) / 2, 0.5 + (length * y) / 2];
    }));
  }
}

/** The view of one parameter, against which the loss is drawn. */
class CurveView {
  hasEqualScales = true;

  /** The parameters are those of `ContourView`. */
  constructor(problem, defaultStart, visibleThetas) {
    this.problem = problem;
    const [optimum] = problem.optimum;
    const span = 1.3 * Math.abs(defaultStart[0] - optimum) || 1;
    const halfSpan = span * computeZoom(visibleThetas.map(([theta]) => theta - optimum), span);
    const xLimits = [optimum - halfSpan, optimum + halfSpan];
    const height = Math.max(...xLimits.map((theta) => problem.computeExcessLoss([theta])));
    this.limits = [xLimits, [problem.minLoss - 0.08 * height, problem.minLoss + height]];
  }

  projectTheta(theta) {
    const loss = this.problem.minLoss + this.problem.computeExcessLoss(theta);
    return [normalizeValue(theta[0], this.limits[0]), normalizeValue(loss, this.limits[1])];
  }

  moveTheta(_theta, [x]) {
    return [interpolateValue(x, this.limits[0])];
  }

  measureDistance([theta]) {
    return Math.abs(theta - this.problem.optimum[0]);
  }

  computeContours() {
    const thetas = Array.from({ length: RAY_COUNT + 1 }, (_, index) => this.moveTheta(null, [index / RAY_COUNT]));
    return [thetas.map((theta) => this.projectTheta(theta))];
  }
}

/** Return the power of `ZOOM_FACTOR` by which `halfSpan` must grow to cover `offsets`. */
function computeZoom(offsets, halfSpan) {
  const ratio = Math.max(1, ...offsets.map((offset) => Math.abs(offset) / (1.001 * halfSpan)));
  return ZOOM_FACTOR ** Math.min(Math.ceil(Math.log(ratio) / Math.log(ZOOM_FACTOR)), MAX_ZOOM_COUNT);
}

/**
 * Return the multiple of `ray` at which the excess loss is `curvature` · `radius`² / 2. The lasso
 * only adds to the quadratic term, so bisection starts from [0, `radius`]. A constraint ends the ray.
 */
function findLassoContourRadius(problem, ray, curvature, radius) {
  let [low, high] = [0, radius];
  for (let iteration = 0; iteration < 24; iteration++) {
    const middle = (low + high) / 2;
    const offset = ray.map((value) => middle * value);
    const isFeasible = problem.isFeasible(addScaled(problem.optimum, 1, offset));
    if (isFeasible && problem.computeLassoExcess(offset) < (curvature * (radius ** 2 - middle ** 2)) / 2) low = middle;
    else high = middle;
  }
  return low;
}
