// The objective J(θ) under one scaling, as `QuadraticObjective` in descent/objective.py.

/** Decode `text`, the base64 of little-endian float64 values. */
function decodeFloats(text) {
  return new Float64Array(Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0)).buffer);
}

/** Decode `text` as a row-major matrix, and return its rows. */
function decodeMatrix(text, columnCount) {
  const values = decodeFloats(text);
  return Array.from({ length: values.length / columnCount }, (_, index) =>
    values.subarray(index * columnCount, (index + 1) * columnCount));
}

function computeDot(left, right) {
  let sum = 0;
  for (let index = 0; index < left.length; index++) sum += left[index] * right[index];
  return sum;
}

/** Return the vector `base` + `factor` · `direction`. */
function addScaled(base, factor, direction) {
  const sum = new Float64Array(base.length);
  for (let index = 0; index < sum.length; index++) sum[index] = base[index] + factor * direction[index];
  return sum;
}

/** Return H · `vector`, where `hessian` is the array of H's rows. */
function multiplyMatrix(hessian, vector) {
  return new Float64Array(hessian.map((row) => computeDot(row, vector)));
}

/** The least-squares problem in the coordinates of one scaling. */
class ScaledProblem {
  #minibatchData = null;

  /**
   * @param {object} data `ProblemData` in player_problem.py.
   * @param {string} scale A key of `data.scalings`.
   */
  constructor(data, scale) {
    Object.assign(this, data.scalings[scale]);
    this.data = data;
    this.optimum = Float64Array.from(this.optimum);
    this.viewBasis = this.viewBasis.map((direction) => Float64Array.from(direction));
    this.parameterCount = this.optimum.length;
    this.firstSlopeIndex = Number(data.hasIntercept);
    this.termCount = this.parameterCount - this.firstSlopeIndex;
    this.eigenvectors = decodeMatrix(this.eigenvectors, this.parameterCount);
    this.minEigenvalue = this.eigenvalues[0];
    this.maxEigenvalue = this.eigenvalues.at(-1);
    this.conditionNumber = this.maxEigenvalue / this.minEigenvalue;
    this.#buildNormalEquations();
    this.optimumGradient = addScaled(multiplyMatrix(this.hessian, this.optimum), -1, this.linearTerm);
  }

  /** Set `hessian` and `linearTerm`, which are H = XᵀX / n + ridge · I and b = Xᵀy / n. */
  #buildNormalEquations() {
    const { mean, divisor, firstSlopeIndex, termCount } = this;
    const covariance = decodeFloats(this.data.covariance);
    // Column -1 is the intercept's ones, and column `termCount` is the target.
    const computeMeanProduct = (left, right) => {
      const [low, high] = [Math.min(left, right), Math.max(left, right)];
      if (low < 0) return high < 0 ? 1 : mean[high];
      const scaledCovariance = covariance[(high * (high + 1)) / 2 + low] / (divisor[low] * divisor[high]);
      return scaledCovariance + (mean[low] * mean[high] + (low === high ? this.data.ridge : 0));
    };
    const columns = Array.from(this.optimum, (_, index) => index - firstSlopeIndex);
    this.hessian = columns.map((row) => Float64Array.from(columns, (column) => computeMeanProduct(row, column)));
    this.linearTerm = Float64Array.from(columns, (column) => computeMeanProduct(column, termCount));
  }

  /** Return J(`theta`) − J(optimum) in the fit's loss units, or Infinity on overflow. */
  computeExcessLoss(theta) {
    const offset = addScaled(theta, -1, this.optimum);
    const quadraticTerm = computeDot(offset, multiplyMatrix(this.hessian, offset)) / 2;
    const excessLoss = this.lossUnit * (quadraticTerm + this.computeLassoExcess(offset));
    return Number.isFinite(excessLoss) ? Math.max(excessLoss, 0) : Infinity;
  }

  /** Return what the lasso or a constraint adds to the quadratic excess loss at `offset` from the optimum. */
  computeLassoExcess(offset) {
    if (this.data.isSmooth) return 0;
    let normChange = 0;
    for (let index = this.firstSlopeIndex; index < offset.length; index++) {
      normChange += Math.abs(this.optimum[index] + offset[index]) - Math.abs(this.optimum[index]);
    }
    return computeDot(offset, this.optimumGradient) + this.data.lasso * normChange;
  }

  /** Return the nearest point to `theta` whose slopes satisfy any constraint. */
  projectTheta(theta) {
    const isConstrained = (index) => this.data.isPositive && index >= this.firstSlopeIndex;
    return theta.map((value, index) => (isConstrained(index) ? Math.max(value, 0) : value));
  }

  isFeasible(theta) {
    return this.projectTheta(theta).every((value, index) => value === theta[index]);
  }

  /** Return the relative error of the coefficients, as `ConvergenceTest` in Python does. */
  computeCoefficientError(theta) {
    const { optimum, slopeErrorWeights, interceptErrorWeights } = this;
    let squaredSlopeError = 0;
    let interceptError = 0;
    for (let index = 0; index < theta.length; index++) {
      const offset = theta[index] - optimum[index];
      const slopeError = offset * slopeErrorWeights[index];
      squaredSlopeError += slopeError * slopeError;
      interceptError += offset * interceptErrorWeights[index];
    }
    return Math.max(Math.sqrt(squaredSlopeError), Math.abs(interceptError));
  }

  /** Return the scaled row for the unscaled `terms`, after a 1 for any intercept. */
  scaleTerms(terms) {
    return this.optimum.map((_, index) => {
      const term = index - this.firstSlopeIndex;
      return term < 0 ? 1 : (terms[term] - this.shift[term]) / this.divisor[term];
    });
  }

  scaleTarget(target) {
    return (target - this.shift.at(-1)) / this.divisor.at(-1);
  }

  /** Return the unscaled prediction of `theta` for the unscaled `terms`. */
  predictResponse(theta, terms) {
    return computeDot(this.scaleTerms(terms), theta) * this.divisor.at(-1) + this.shift.at(-1);
  }

  /** Return the θ of this problem that predicts what `theta` predicts in the problem `source`. */
  convertTheta(theta, source) {
    if (source === this) return Float64Array.from(theta);
    const targetRatio = source.divisor.at(-1) / this.divisor.at(-1);
    return this.optimum.map((_, index) => {
      const term = index - this.firstSlopeIndex;
      if (term < 0) return this.scaleTarget(source.predictResponse(theta, this.shift));
      return (theta[index] * targetRatio * this.divisor[term]) / source.divisor[term];
    });
  }

  /** The scaled rows and their `maxRowCurvature`, with `correction` if they are a subset. */
  get minibatchData() {
    if (this.#minibatchData) return this.#minibatchData;
    const { rows, weights, isComplete } = this.data.sample;
    const rawRows = decodeMatrix(rows, this.termCount + 1);
    const x = rawRows.map((row) => this.scaleTerms(row));
    const y = Float64Array.from(rawRows, (row) => this.scaleTarget(row.at(-1)));
    const rowWeights = weights ? decodeFloats(weights) : y.map(() => 1);
    const maxRowCurvature = Math.max(...x.map((row, index) => rowWeights[index] * computeDot(row, row)));
    const correction = isComplete ? null : this.#buildCorrection(x, y, rowWeights);
    this.#minibatchData = { x, y, weights: rowWeights, maxRowCurvature, correction };
    return this.#minibatchData;
  }

  /**
   * Return the H and b of the table minus those of the rows `x` and `y`. Adding that gradient to a
   * batch's makes its mean the table's gradient, so that the subset supplies only the noise.
   */
  #buildCorrection(x, y, weights) {
    const hessian = this.hessian.map((row) => row.slice());
    const linearTerm = this.linearTerm.slice();
    x.forEach((row, rowIndex) => row.forEach((value, index) => {
      const factor = (weights[rowIndex] * value) / x.length;
      linearTerm[index] -= factor * y[rowIndex];
      for (let column = 0; column < row.length; column++) hessian[index][column] -= factor * row[column];
    }));
    return { hessian, linearTerm };
  }
}
