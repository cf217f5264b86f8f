// Stable and tuned learning rates, as descent/learning_rates.py computes them.

/**
 * Return the learning rate above which full-batch descent diverges or, for minibatches, below which
 * descent is stable. Return null for Adam, whose steps are bounded.
 */
function computeStableRate(problem, { rule, momentum, batchSize }) {
  if (rule === "adam") return null;
  const beta = rule === "gd" ? 0 : momentum;
  const fullBatchFactor = (2 * (1 + beta)) / (rule === "nesterov" ? 1 + 2 * beta : 1);
  let inverseRate = problem.maxEigenvalue / fullBatchFactor;
  if (batchSize) {
    const { rowCount, isComplete } = problem.data.sample;
    const samplingFactor = (1 - (batchSize - 1) / rowCount) / batchSize;
    // The noise grows with the curvature of the page's rows, and only the table's damps it.
    const rowCurvature = problem.minibatchData.maxRowCurvature * (isComplete ? 1 : problem.sampleCurvatureRatio);
    // Momentum multiplies the gradient noise by 1 / (1 − β).
    inverseRate += (samplingFactor * rowCurvature) / (2 * (1 - beta));
  }
  return 1 / inverseRate;
}

/** Return the rate of full-batch descent that overshoots in no direction. */
function computeFullBatchRate(problem) {
  return 1 / (problem.maxEigenvalue + problem.minEigenvalue);
}

/** Return the momentum that critically damps the direction of lowest curvature. */
function computeTunedMomentum(problem) {
  return Math.min((1 - Math.sqrt(computeFullBatchRate(problem) * problem.minEigenvalue)) ** 2, 0.99999);
}

/** Return a learning rate that suits the other `settings`. Adam's scales with the distance. */
function computeTunedRate(problem, settings) {
  const stableRate = computeStableRate(problem, settings);
  if (stableRate === null) return 0.1 * problem.initialDistance;
  return Math.min(computeFullBatchRate(problem), settings.batchSize ? stableRate / 2 : Infinity);
}
