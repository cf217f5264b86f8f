// The sentences on a run and a lesson. Every claim is computed from the run that it describes.

const OVERSHOOT_WINDOW = 20;
const MAX_READOUT_PARAMETERS = 4;
const LOSS_DIGITS = 6;

/** Writes text from `messages`, the translated templates of player_text.py. */
class CaptionWriter {
  constructor(messages) {
    this.messages = messages;
  }

  #format(key, values) {
    return formatMessage(this.messages[key], values);
  }

  /** Return the name of the descent that uses `batchSize` rows in a step. */
  describeBatch(batchSize) {
    const key = { null: "fullBatch", 1: "stochastic" }[batchSize] ?? "minibatch";
    return this.#format(key, { count: batchSize && formatInteger(batchSize) });
  }

  /** Return a line that lists the settings of `run`. */
  describeSettings({ settings }) {
    const { rule, momentum, learningRate, scale, batchSize } = settings;
    const ruleName = this.messages.rules[rule];
    return [
      rule === "gd" ? ruleName : `${ruleName} β = ${formatNumber(momentum, 5)}`,
      this.#format("rate", { rate: formatNumber(learningRate) }),
      this.messages.scalings[scale],
      this.describeBatch(batchSize),
    ].join(" · ");
  }

  /** Return whether `run` converged, diverged or stopped, and at which step. */
  describeOutcome(run) {
    const { step, excessLoss } = run.lastFrame;
    const values = { step: formatInteger(step), excess: formatNumber(excessLoss, 2) };
    if (run.hasDiverged) {
      const loss = formatNumber(run.problem.minLoss + excessLoss, 3);
      return this.#format("diverged", { ...values, loss });
    }
    if (run.convergedStep !== null) return this.#format("converged", { step: formatInteger(run.convergedStep) });
    const estimatedStep = run.estimateConvergedStep();
    const isNoiseLimited = step >= (run.fullBatchRun?.convergedStep ?? Infinity);
    return joinSentences(
      this.#format("notConverged", values),
      estimatedStep && this.#format("estimatedStep", { step: formatNumber(estimatedStep, 2) }),
      isNoiseLimited && this.#format("noiseLimited"),
    );
  }

  /** Return the step, loss and θ of `frame`. `distance` is relative to the start's, or NaN. */
  describeFrame({ problem }, { step, theta, excessLoss }, distance) {
    const parts = [
      this.#format("readout", {
        step: formatInteger(step),
        loss: formatNumber(problem.minLoss + excessLoss, LOSS_DIGITS),
        min_loss: formatNumber(problem.minLoss, LOSS_DIGITS),
      }),
    ];
    if (Number.isFinite(distance)) {
      const percentage = distance < 1e-4 ? "<0.01%" : formatPercentage(distance, 2);
      parts.push(this.#format("distance", { percentage }));
    }
    if (theta.length <= MAX_READOUT_PARAMETERS) {
      const entries = Array.from(theta, (value) => formatNumber(value).replaceAll(",", ""));
      parts.push(`θ = [${entries.join(", ")}]`);
    }
    return parts.join(" · ");
  }

  /** Return the captions on the learning rate, the scaling and the update rule of `run`. */
  explainRun(run) {
    const { rule, momentum, epsilon } = run.settings;
    const values = { momentum: formatNumber(momentum, 5), epsilon: formatNumber(epsilon, 3) };
    const ruleCaption = formatMessage(this.messages.ruleExplanations[rule], values);
    return [this.#explainLearningRate(run), this.#explainScaling(run), ruleCaption].filter(Boolean);
  }

  #explainLearningRate(run) {
    const { stableRate, settings } = run;
    if (stableRate === null) return this.#format("adamRate");
    const stepCount = Math.min(OVERSHOOT_WINDOW, run.lastFrame.step);
    const hasOvershootCount = !settings.batchSize && stepCount > 1;
    return joinSentences(
      this.#format(settings.batchSize ? "minibatchRate" : "fullBatchRate", {
        percentage: formatPercentage(settings.learningRate / stableRate, 4),
        limit: formatStableRate(stableRate),
      }),
      hasOvershootCount && this.#format("overshoots", { count: run.countOvershoots(stepCount), step_count: stepCount }),
    );
  }

  #explainScaling({ problem, settings }) {
    if (problem.parameterCount === 1) return "";
    const key = problem.conditionNumber < 1.05 ? "equalCurvature" : "curvatureRatio";
    return joinSentences(
      problem.data.hasIntercept && this.messages.scalingExplanations[settings.scale],
      this.#format(key, { ratio: formatNumber(problem.conditionNumber, 2) }),
    );
  }

  /** Return what to watch in `lesson`, whose pair of runs is `pinnedRun` and `run`. */
  explainLesson(lesson, pinnedRun, run) {
    return formatMessage(this.messages.lessons[lesson], {
      limit: formatStableRate(run.stableRate),
      pinned_ratio: formatNumber(pinnedRun.problem.conditionNumber, 2),
      ratio: formatNumber(run.problem.conditionNumber, 2),
      row_count: formatInteger(run.problem.data.rowCount),
    });
  }
}
