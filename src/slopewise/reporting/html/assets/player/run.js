// One run of descent: when it stops, and the frames that it records.

const COEFFICIENT_TOLERANCE = 1e-6;
const DIVERGENCE_FACTOR = 1e12;
const DENSE_STEP_COUNT = 500; // Every step up to this one is recorded, then about one in 100.
const MIN_NOISY_STEP_COUNT = 200;
const AUTO_MULTIPLICATION_BUDGET = 3e7; // A run must be fast enough to follow a slider.
const MAX_MULTIPLICATION_BUDGET = 1e9;

/** Return the round number of steps that cost at most `budget` multiplications, or 2,000. */
function computeStepLimit({ parameterCount }, batchSize, budget) {
  const stepCost = 30 + parameterCount * (parameterCount + 10 + 2 * (batchSize ?? 0));
  const stepCount = Math.max(budget / stepCost, 2000);
  const magnitude = 10 ** Math.floor(Math.log10(stepCount));
  return magnitude * [5, 2, 1].find((factor) => factor * magnitude <= stepCount);
}

/** Return the step to record after `step`. Strides are odd, so that a zigzag remains visible. */
function getNextRecordedStep(step) {
  return step + (step < DENSE_STEP_COUNT ? 1 : Math.floor(step / 100) | 1);
}

/** A completed descent. Each of its `frames` has a `step`, a `theta` and an `excessLoss`. */
class Run {
  #replayOptimizer = null;

  /**
   * @param {ScaledProblem} problem
   * @param {Settings} settings
   * @param {Float64Array} initialTheta `settings.start` in the coordinates of `problem`.
   */
  constructor(problem, settings, initialTheta) {
    this.problem = problem;
    this.settings = settings;
    this.initialTheta = initialTheta;
    this.stableRate = computeStableRate(problem, settings);
    this.frames = [];
    this.convergedStep = null;
    this.hasDiverged = false;
    // Minibatches follow the full batch on average, so after it converges only noise remains.
    const needsReference = settings.batchSize && settings.stepCount === null;
    this.fullBatchRun = needsReference ? new Run(problem, { ...settings, batchSize: null }, initialTheta) : null;
    this.#runDescent();
  }

  get lastFrame() {
    return this.frames.at(-1);
  }

  #getStepLimit() {
    const { stepCount, batchSize } = this.settings;
    if (stepCount !== null) {
      return Math.min(stepCount, computeStepLimit(this.problem, batchSize, MAX_MULTIPLICATION_BUDGET));
    }
    const referenceStep = Math.max(this.fullBatchRun?.convergedStep ?? Infinity, MIN_NOISY_STEP_COUNT);
    return Math.min(referenceStep, computeStepLimit(this.problem, batchSize, AUTO_MULTIPLICATION_BUDGET));
  }

  #createFrame({ step, theta }) {
    return { step, theta: theta.slice(), excessLoss: this.problem.computeExcessLoss(theta) };
  }

  /** Fill `frames`, and set `convergedStep` and `hasDiverged` by the tests of descent/run.py. */
  #runDescent() {
    const { problem, settings, initialTheta } = this;
    const optimizer = new Optimizer(problem, settings, initialTheta);
    const stepLimit = this.#getStepLimit();
    const stopsAtConvergence = settings.stepCount === null;
    const referenceLosses = [initialTheta, initialTheta.map(() => 0)].map((theta) => problem.computeExcessLoss(theta));
    const lossScale = problem.minLoss + Math.max(...referenceLosses);
    for (let recordedStep = 0; ; optimizer.takeStep()) {
      const { step, theta } = optimizer;
      const isConverged = problem.computeCoefficientError(theta) <= COEFFICIENT_TOLERANCE
        && (!stopsAtConvergence || problem.computeExcessLoss(theta) <= problem.excessLossTolerance);
      this.convergedStep = isConverged ? (this.convergedStep ?? step) : null;
      const isLastStep = step >= stepLimit || (isConverged && stopsAtConvergence);
      if (step < recordedStep && !isLastStep) continue;
      this.frames.push(this.#createFrame(optimizer));
      recordedStep = getNextRecordedStep(step);
      this.hasDiverged = this.lastFrame.excessLoss > DIVERGENCE_FACTOR * lossScale + 1e-300;
      if (isLastStep || this.hasDiverged) break;
    }

    // A short run above the stable rate has diverged if its loss has begun to grow.
    const lowestLoss = problem.minLoss + Math.min(...this.frames.map((frame) => frame.excessLoss));
    const lossThreshold = settings.batchSize ? 10 * lossScale : lowestLoss * (1 + 1e-9);
    const isUnstable = settings.learningRate > (this.stableRate ?? Infinity);
    this.hasDiverged ||= isUnstable && problem.minLoss + this.lastFrame.excessLoss > lossThreshold;
  }

  /** Return the frames up to `step`, or to the last. A step that was not recorded is recomputed. */
  getFramesThrough(step) {
    const frames = this.frames.filter((frame) => frame.step <= step);
    if (step >= this.lastFrame.step || frames.at(-1).step === step) return frames;
    if (!(this.#replayOptimizer?.step <= step)) {
      this.#replayOptimizer = new Optimizer(this.problem, this.settings, this.initialTheta);
    }
    while (this.#replayOptimizer.step < step) this.#replayOptimizer.takeStep();
    return [...frames, this.#createFrame(this.#replayOptimizer)];
  }

  /** Count the crossings of the optimum along the steepest direction, in the first `stepCount`. */
  countOvershoots(stepCount) {
    const { optimum, eigenvectors } = this.problem;
    const offsets = this.frames
      .slice(0, stepCount + 1)
      .map(({ theta }) => computeDot(addScaled(theta, -1, optimum), eigenvectors.at(-1)));
    const roundingError = 1e-12 * (Math.abs(offsets[0]) + Math.hypot(...optimum));
    const signs = offsets.filter((offset) => Math.abs(offset) > roundingError).map(Math.sign);
    return signs.filter((sign, index) => sign === -signs[index - 1]).length;
  }

  /**
   * Estimate the step at which plain full-batch descent converges, or return null for other runs.
   * Each step multiplies the error along each eigenvector by 1 − learningRate · eigenvalue.
   */
  estimateConvergedStep() {
    const { problem, settings } = this;
    const isLinear = settings.rule === "gd" && !settings.batchSize && problem.data.isSmooth;
    if (!isLinear || settings.learningRate >= this.stableRate) return null;
    const initialOffset = addScaled(this.initialTheta, -1, problem.optimum);
    const isConvergedAt = (step) => {
      const theta = problem.eigenvectors.reduce((sum, eigenvector, index) => {
        const shrinkage = settings.learningRate * problem.eigenvalues[index];
        const factor = Math.exp(step * Math.log1p(-Math.min(shrinkage, 2 - shrinkage)));
        return addScaled(sum, factor * computeDot(initialOffset, eigenvector), eigenvector);
      }, problem.optimum);
      return problem.computeCoefficientError(theta) <= COEFFICIENT_TOLERANCE;
    };
    // The page holds only some eigenvectors. If their errors are gone, the estimate is unknown.
    if (isConvergedAt(this.lastFrame.step)) return null;
    for (let step = this.lastFrame.step + 1; step < 1e30; step = Math.ceil(step * 1.01)) {
      if (isConvergedAt(step)) return step;
    }
    return null;
  }
}
