// The lessons. Each is a pair of runs that differ in one respect, with settings from the curvature.

const MIN_VALLEY_CONDITION_NUMBER = 5;

/** Return the best-conditioned scaling whose contours are elongated, or else the worst one. */
function selectValleyScale(problems) {
  const scales = Object.keys(problems).sort((a, b) => problems[a].conditionNumber - problems[b].conditionNumber);
  return scales.find((scale) => problems[scale].conditionNumber >= MIN_VALLEY_CONDITION_NUMBER) ?? scales.at(-1);
}

/** By lesson, a function from the problems by scaling to the pinned and the current settings. */
const LESSON_BUILDERS = {
  rate(problems) {
    const scale = selectValleyScale(problems);
    const stableRate = computeStableRate(problems[scale], { rule: "gd" });
    return [0.05, 0.9].map((fraction) => ({ scale, learningRate: fraction * stableRate }));
  },
  scaling(problems) {
    return ["none", "standard"].map((scale) => ({ scale, learningRate: computeFullBatchRate(problems[scale]) }));
  },
  momentum(problems) {
    const scale = selectValleyScale(problems);
    const plain = { scale, learningRate: computeFullBatchRate(problems[scale]) };
    return [plain, { ...plain, rule: "momentum", momentum: computeTunedMomentum(problems[scale]) }];
  },
  noise(problems) {
    const scale = problems.standard ? "standard" : Object.keys(problems)[0];
    const stableRate = computeStableRate(problems[scale], { rule: "gd", batchSize: 1 });
    const learningRate = Math.min(0.9 * stableRate, computeFullBatchRate(problems[scale]));
    return [null, 1].map((batchSize) => ({ scale, learningRate, batchSize }));
  },
};

/** Return the pinned and the current `Settings` of `lesson`. They keep `settings.start`. */
function buildLessonSettings(lesson, problems, settings) {
  const defaults = { ...settings, rule: "gd", batchSize: null, stepCount: null };
  return LESSON_BUILDERS[lesson](problems).map((changes) => ({ ...defaults, ...changes }));
}
