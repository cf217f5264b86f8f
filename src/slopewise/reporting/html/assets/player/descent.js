// The iterates of gradient descent, as descent/update_rules.py and descent/loop.py compute them.

/**
 * @typedef {object} Settings
 * @property {string} scale "none", "minmax" or "standard".
 * @property {string} rule "gd", "momentum", "nesterov" or "adam".
 * @property {number} learningRate
 * @property {number} momentum For Adam, β₁. Plain descent ignores it.
 * @property {number} epsilon Only Adam uses it.
 * @property {?number} batchSize The number of rows in a step, or null for all.
 * @property {?number} stepCount The number of steps, or null to run until convergence.
 * @property {number[]} start The initial θ under the fit's scaling, so that it is the same
 *     predictor under every `scale`.
 */

const ADAM_BETA2 = 0.999;

function applyGdUpdate({ theta }, gradient, { learningRate }) {
  for (let index = 0; index < theta.length; index++) theta[index] -= learningRate * gradient[index];
}

function applyMomentumUpdate({ theta, velocity }, gradient, { learningRate, momentum }) {
  for (let index = 0; index < theta.length; index++) {
    velocity[index] = momentum * velocity[index] - learningRate * gradient[index];
    theta[index] += velocity[index];
  }
}

function applyAdamUpdate({ theta, velocity, secondMoment, step }, gradient, settings) {
  const { learningRate, momentum, epsilon } = settings;
  // Both moments start at zero; these factors correct that bias.
  const meanFactor = 1 / (1 - momentum ** step);
  const squareFactor = 1 / (1 - ADAM_BETA2 ** step);
  for (let index = 0; index < theta.length; index++) {
    const slope = gradient[index];
    velocity[index] = momentum * velocity[index] + (1 - momentum) * slope;
    secondMoment[index] = ADAM_BETA2 * secondMoment[index] + (1 - ADAM_BETA2) * slope * slope;
    const rootMeanSquare = Math.sqrt(secondMoment[index] * squareFactor);
    theta[index] -= (learningRate * (velocity[index] * meanFactor)) / (rootMeanSquare + epsilon);
  }
}

const UPDATE_FUNCTIONS = {
  gd: applyGdUpdate,
  momentum: applyMomentumUpdate,
  nesterov: applyMomentumUpdate,
  adam: applyAdamUpdate,
};

/** Write H · `point` − b to `gradient`. */
function computeFullGradient({ hessian, linearTerm }, point, gradient) {
  for (let index = 0; index < point.length; index++) {
    gradient[index] = computeDot(hessian[index], point) - linearTerm[index];
  }
}

/** Write the gradient at `point` over the rows whose indices are in `batch` to `gradient`. */
function computeBatchGradient(problem, batch, point, gradient) {
  const { x, y, weights, correction } = problem.minibatchData;
  if (correction) {
    computeFullGradient(correction, point, gradient); // This includes the ridge term.
  } else {
    for (let index = 0; index < point.length; index++) {
      gradient[index] = index < problem.firstSlopeIndex ? 0 : problem.data.ridge * point[index];
    }
  }
  for (const rowIndex of batch) {
    const row = x[rowIndex];
    const score = (weights[rowIndex] * (computeDot(row, point) - y[rowIndex])) / batch.length;
    for (let index = 0; index < row.length; index++) gradient[index] += score * row[index];
  }
}

/** Yield the row indices of each batch indefinitely, shuffling the rows before each epoch. */
function* iterateBatches(rowCount, batchSize) {
  const order = Array.from({ length: rowCount }, (_, index) => index);
  // Math.random takes no seed, so use the MINSTD generator (Park, Miller and Stockmeyer, 1993).
  const MODULUS = 2 ** 31 - 1;
  let randomState = 123456789;
  while (true) {
    for (let index = rowCount - 1; index > 0; index--) {
      randomState = (randomState * 48271) % MODULUS;
      const otherIndex = Math.floor((randomState / MODULUS) * (index + 1));
      [order[index], order[otherIndex]] = [order[otherIndex], order[index]];
    }
    for (let start = 0; start < rowCount; start += batchSize) yield order.slice(start, start + batchSize);
  }
}

/** Move each slope in `theta` towards zero by `threshold`: the lasso's proximal step. */
function applySoftThreshold(theta, firstSlopeIndex, threshold) {
  for (let index = firstSlopeIndex; index < theta.length; index++) {
    theta[index] = Math.sign(theta[index]) * Math.max(Math.abs(theta[index]) - threshold, 0);
  }
}

/** An optimizer whose `theta` is the iterate after `step` steps. */
class Optimizer {
  /**
   * @param {ScaledProblem} problem
   * @param {Settings} settings
   * @param {Float64Array} initialTheta
   */
  constructor(problem, settings, initialTheta) {
    const createVector = () => new Float64Array(initialTheta.length);
    this.problem = problem;
    this.settings = settings;
    this.step = 0;
    this.theta = initialTheta.slice();
    this.velocity = createVector();
    this.secondMoment = createVector();
    this.point = createVector();
    this.gradient = createVector();
    this.applyUpdate = UPDATE_FUNCTIONS[settings.rule];
    this.lookahead = settings.rule === "nesterov" ? settings.momentum : 0;
    this.batches = settings.batchSize && iterateBatches(problem.data.sample.rowCount, settings.batchSize);
  }

  /** Update `theta` in place, and increment `step`. */
  takeStep() {
    const { problem, settings, theta, point, gradient } = this;
    for (let index = 0; index < theta.length; index++) {
      point[index] = theta[index] + this.lookahead * this.velocity[index];
    }
    if (this.batches) computeBatchGradient(problem, this.batches.next().value, point, gradient);
    else computeFullGradient(problem, point, gradient);
    this.step++;
    this.applyUpdate(this, gradient, settings);
    if (problem.data.lasso) {
      applySoftThreshold(theta, problem.firstSlopeIndex, settings.learningRate * problem.data.lasso);
    }
    if (problem.data.isPositive) theta.set(problem.projectTheta(theta));
  }
}
