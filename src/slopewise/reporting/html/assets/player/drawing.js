// Axes and paths in the SVG layout of figures.html. A point is [x, y], as fractions of the plot
// area from its lower left corner.

const VIEWBOX_SIZE = 4000;
const SUPERSCRIPTS = { "-": "⁻", ...Array.from("⁰¹²³⁴⁵⁶⁷⁸⁹") };

function clampValue(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Return the fraction of the way from `low` to `high` at which `value` lies. */
function normalizeValue(value, [low, high]) {
  return (value - low) / (high - low);
}

/** Return the value that lies `fraction` of the way from `low` to `high`. */
function interpolateValue(fraction, [low, high]) {
  return low + fraction * (high - low);
}

function isPointInView(point) {
  return point.every((coordinate) => coordinate >= 0 && coordinate <= 1);
}

function formatPoint([x, y]) {
  return `${Math.round(x * VIEWBOX_SIZE)} ${Math.round((1 - y) * VIEWBOX_SIZE)}`;
}

/** Return the part of a segment that is near the plot area, or null. Browsers omit a long line. */
function clipSegment(start, end) {
  let [entry, exit] = [0, 1];
  for (const axis of [0, 1]) {
    const crossings = [-0.1, 1.1].map((edge) => normalizeValue(edge, [start[axis], end[axis]]));
    entry = Math.max(entry, Math.min(...crossings));
    exit = Math.min(exit, Math.max(...crossings));
  }
  if (!(entry <= exit) || ![...start, ...end].every(Number.isFinite)) return null;
  return [entry, exit].map((fraction) => start.map((value, axis) => interpolateValue(fraction, [value, end[axis]])));
}

/** Return path data for a polyline through `points`, which breaks at each non-finite point. */
function formatLinePath(points) {
  let pathData = "";
  let previousEnd = "";
  for (let index = 1; index < points.length; index++) {
    const segment = clipSegment(points[index - 1], points[index]);
    if (!segment) continue;
    const [start, end] = segment.map(formatPoint);
    pathData += start === previousEnd ? `,${end}` : `M${start},${end}`;
    previousEnd = end;
  }
  return pathData;
}

/** Return path data for a dot at each of `points`: a very short stroke with round caps. */
function formatDotsPath(points) {
  return [...new Set(points.filter(isPointInView).map((point) => `M${formatPoint(point)}h.1`))].join("");
}

/** Set the data of every path that matches `selector` in `parent`. */
function setPathData(parent, selector, pathData) {
  for (const path of parent.querySelectorAll(`${selector} path`)) path.setAttribute("d", pathData);
}

/** Draw `points` in the group `selector` as a line, with dots on the first few and on the last. */
function drawTrajectory(figure, selector, points) {
  const MAX_BEAD_COUNT = 60;
  setPathData(figure, `${selector} .thin`, formatLinePath(points));
  setPathData(figure, `${selector} .beads`, formatDotsPath(points.slice(0, MAX_BEAD_COUNT)));
  setPathData(figure, `${selector} .marker`, formatDotsPath(points.slice(-1)));
}

/** Return at most `maxCount` + 1 multiples of a round step that lie within `limits`. */
function computeRoundValues([low, high], maxCount, minStep = 0) {
  const rawStep = Math.max((high - low) / maxCount, minStep);
  const magnitude = 10 ** Math.floor(Math.log10(rawStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= rawStep);
  const firstIndex = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - firstIndex + 1 }, (_, index) => (firstIndex + index) * step);
}

/** Return [fraction, label] ticks. `suffixes` holds ascending [unit, suffix], such as [1e3, "k"]. */
function computeLinearTicks(limits, maxCount, suffixes, minStep = 0) {
  const values = computeRoundValues(limits, maxCount, minStep);
  const magnitude = Math.max(...values.map(Math.abs));
  const hasSuffix = magnitude >= 1e4 && magnitude < 1e10;
  const [unit, suffix] = hasSuffix ? suffixes.findLast(([threshold]) => threshold <= magnitude) : [1, ""];
  const formatLabel = (value) => (value ? formatNumber(value / unit, 12).replaceAll(",", "") + suffix : "0");
  return values.map((value) => [normalizeValue(value, limits), formatLabel(value)]);
}

/** Return [fraction, label] ticks at powers of ten, for an axis whose `limits` are exponents. */
function computeLogTicks(limits, maxCount) {
  return computeRoundValues(limits, maxCount, 1).map((exponent) => [
    normalizeValue(exponent, limits),
    `10${Array.from(String(exponent), (digit) => SUPERSCRIPTS[digit]).join("")}`,
  ]);
}

/** Replace the grid lines and tick labels of `figure`. */
function drawAxes(figure, xTicks, yTicks) {
  const MAX_X_LABEL_CHARACTERS = 22;
  const labelLength = Math.max(...xTicks.map(([, label]) => label.length));
  if (labelLength * xTicks.length > MAX_X_LABEL_CHARACTERS) xTicks = xTicks.filter((_, index) => index % 2 === 0);
  const xMarkup = xTicks.map(([fraction, label], index) => {
    const x = `${100 * fraction}%`;
    const className = index && index < xTicks.length - 1 ? "inner" : "";
    return `<line x1="${x}" x2="${x}" y2="100%"/><text class="${className}" x="${x}" y="100%" dy="1.4em">${label}</text>`;
  });
  const yMarkup = yTicks.map(([fraction, label]) => {
    const y = `${100 * (1 - fraction)}%`;
    return `<line x2="100%" y1="${y}" y2="${y}"/><text class="y" x="-7" y="${y}" dy=".33em">${label}</text>`;
  });
  figure.querySelector(".ticks").innerHTML = [...xMarkup, ...yMarkup].join("");
  // A constant margin keeps the plot area from shifting as the labels change.
  figure.style.setProperty("--gutter", Math.max(6, ...yTicks.map(([, label]) => label.length)));
}

/** Show the "out of view" badge of `figure`, unless `isInView`. */
function updateOutOfViewBadge(figure, isInView) {
  figure.querySelector(".cue").hidden = isInView;
}
