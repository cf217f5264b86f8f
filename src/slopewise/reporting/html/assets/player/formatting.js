// Numbers and translated sentences as text.

const HAN_LATIN_BOUNDARY = /(?<=\p{Script=Han})(?=[\w<−∞])|(?<=[\w%∞])(?=\p{Script=Han})/gu;

/** Fill the placeholders of `template` from `values`, and space Chinese from digits and letters. */
function formatMessage(template, values = {}) {
  return template.replace(/\{(\w+)\}/g, (_, name) => values[name]).replace(HAN_LATIN_BOUNDARY, " ");
}

/** Join the non-empty `sentences`. A Chinese full stop includes its own spacing. */
function joinSentences(...sentences) {
  return sentences.filter(Boolean).join(" ").replaceAll("。 ", "。");
}

function roundToDigits(value, digits) {
  return Number(value.toPrecision(digits));
}

/** Format `value` to `digits` significant digits, with an exponent if it is extreme. */
function formatNumber(value, digits = 4) {
  if (Number.isNaN(value)) return "–";
  const magnitude = Math.abs(value);
  const hasExponent = Number.isFinite(value) && value !== 0 && (magnitude < 1e-4 || magnitude >= 1e10);
  const text = hasExponent
    ? roundToDigits(value, digits).toExponential().replace("+", "")
    : (value + 0).toLocaleString("en", { maximumSignificantDigits: digits });
  return text.replace(/^-/, "−");
}

function formatInteger(value) {
  return value.toLocaleString("en");
}

function formatPercentage(fraction, digits = 3) {
  return `${formatNumber(100 * fraction, digits)}%`;
}

/** Format `rate` to four significant digits, rounded down so that it remains stable. */
function formatStableRate(rate) {
  const unit = 10 ** (Math.floor(Math.log10(rate)) - 3);
  return formatNumber(Math.floor((rate / unit) * (1 + 1e-12)) * unit);
}
