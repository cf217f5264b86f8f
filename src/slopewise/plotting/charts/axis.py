"""A chart's axis: its scale, its limits, and ticks whose labels fit the available width."""

from itertools import product
from math import ceil, floor, log10, nan, sinh
from typing import Any, Literal, NamedTuple

import numpy as np

from slopewise.formatting.values import escape_unprintable
from slopewise.formatting.wrapping import measure_display_width
from slopewise.i18n import get_locale
from slopewise.linalg.arrays import FloatArray
from slopewise.plotting.charts.labels import shorten_labels_uniquely

Tick = tuple[float, str]
"""A tick's value and its label."""

MAGNITUDE_SUFFIXES = {"en": ((1e3, "k"), (1e6, "M")), "zh": ((1e4, "万"), (1e8, "亿"))}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_DATE_UNITS = (("Y", 365.2425, 1970), ("M", 30.436875, 0), ("D", 1.0, 0), ("m", 1 / 1440, 0))
"""Each datetime64 unit, its length in days, and the offset that makes years round, as 2020 is."""


class Axis(NamedTuple):
    """The label, scale and limits of one axis, independent of the renderer."""

    label: str
    kind: Literal["number", "whole", "log", "signed", "date", "names"] = "number"
    """Linear, integer, logarithmic, asinh, days since 1970, or categorical."""
    category_labels: tuple[str, ...] = ()
    """The labels at the coordinates 0, 1, 2, … on a "names" axis."""
    low: float = nan
    high: float = nan
    linear_width: float = 1.0
    """A "signed" axis is linear within about this distance of zero, and logarithmic beyond."""
    max_tick_count: int = 6
    max_label_width: int = 24
    """The width to which the category labels of a vertical axis are truncated."""

    def with_auto_limits(self, *arrays: Any, margin: float = 0.05) -> Axis:
        """Return a copy whose limits cover `arrays`, or this axis if it already has limits.

        `margin` is the padding at each end, as a fraction of the range.
        """
        if self.low < self.high:
            return self
        if self.kind == "names":
            return self._replace(low=-0.6, high=len(self.category_labels) - 0.4)
        scaled = self._apply_scale(np.concatenate([np.ravel(array) for array in arrays]))
        scaled = scaled[np.abs(scaled) < 1e300]
        low, high = (float(scaled.min()), float(scaled.max())) if len(scaled) else (0.0, 0.0)
        if high - low > 1e-13 * abs(high):
            padding = margin * (high - low)
        elif self.kind == "number":
            padding = abs(high) / 10 or 1.0
        else:
            padding = 1.0
        low, high = low - padding, high + padding
        if self.kind == "log":
            low, high = 10 ** max(low, -300), 10 ** min(high, 300)
        if self.kind == "signed":
            low, high = self.linear_width * sinh(low), self.linear_width * sinh(high)
        return self._replace(low=low, high=high)

    def normalize_values(self, values: Any) -> FloatArray:
        """Map `values` through the axis's scale, so that `low` becomes 0 and `high` becomes 1."""
        low, high = self._apply_scale([self.low, self.high])
        with np.errstate(all="ignore"):
            return np.asarray((self._apply_scale(values) - low) / (high - low))

    def compute_ticks(self, available_width: int | None = None) -> list[Tick]:
        """Return as many ticks as fit in `available_width` characters, keeping at least two.

        Pass None for a vertical axis, whose labels are not side by side.
        """
        if self.kind == "names" and available_width is None:
            labels = shorten_labels_uniquely(self.category_labels, self.max_label_width)
            return list(enumerate(labels))
        if self.kind == "names" and available_width is not None:
            return list(enumerate(_format_category_labels(self.category_labels, available_width)))
        if self.kind == "signed":
            return self._compute_asinh_ticks(available_width)
        compute_candidates = {
            "log": _compute_log_ticks,
            "date": _compute_date_ticks,
            "whole": _compute_integer_ticks,
        }.get(self.kind, _compute_linear_ticks)
        ticks: list[Tick] = []
        for max_count in range(self.max_tick_count, 1, -1):
            candidates = compute_candidates(self.low, self.high, max_count)
            if ticks and len(candidates) < 2:
                break
            ticks = candidates
            label_width = max((measure_display_width(label) for _, label in ticks), default=0)
            if available_width is None or len(ticks) * (label_width + 3) <= available_width:
                break
        return ticks

    def _compute_asinh_ticks(self, available_width: int | None) -> list[Tick]:
        """Return ticks at zero and at the signed powers of ten whose labels do not overlap."""
        min_power = ceil(log10(self.linear_width))
        max_power = floor(log10(max(-self.low, self.high)))
        min_spacing = 7 / (available_width or 60)
        ticks = [(0.0, "0")]
        for power, sign in product(range(min_power, max_power + 1), (1, -1)):
            value = sign * 10.0**power
            label = f"{abs(value):g}" if abs(power) < 3 else _format_power_of_ten(power)
            offsets = self.normalize_values([tick_value for tick_value, _ in ticks])
            if abs(offsets - self.normalize_values(value)).min() > min_spacing:
                ticks.append((value, f"−{label}" if sign < 0 else label))
        return sorted((value, label) for value, label in ticks if self.low <= value <= self.high)

    def _apply_scale(self, values: Any) -> FloatArray:
        """Transform `values` by log10, asinh or the identity, according to `kind`."""
        with np.errstate(all="ignore"):
            numbers = np.asarray(values, np.float64)
            if self.kind == "signed":
                return np.arcsinh(numbers / self.linear_width)
            return np.log10(numbers) if self.kind == "log" else numbers


def _format_category_labels(names: tuple[str, ...], available_width: int) -> list[str]:
    """Return a tick label for each of `names`, truncated and staggered if they do not fit."""
    width_per_label = available_width // len(names)
    if max(map(measure_display_width, names)) + 2 <= width_per_label:
        return [escape_unprintable(name) for name in names]
    # Every other label moves to a second line, which doubles the width available to each.
    max_width = min(width_per_label * 3 // 2, width_per_label + 6)
    labels = shorten_labels_uniquely(names, max_width)
    return [f"\n{label}" if index % 2 else label for index, label in enumerate(labels)]


def _compute_round_tick_values(
    low: float, high: float, max_intervals: int, min_step: float = 0
) -> tuple[FloatArray, float]:
    """Return the multiples of a step that lie in [`low`, `high`], and that step.

    The step is the smallest 1, 2 or 5 times a power of ten that is at least `min_step` and divides
    the range into at most `max_intervals`.
    """
    raw_step = max((high - low) / max_intervals, min_step)
    magnitude = 10.0 ** floor(log10(raw_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_step)
    return np.arange(ceil(low / step), floor(high / step) + 1, dtype=np.float64) * step, step


def _compute_linear_ticks(
    low: float, high: float, max_count: int, min_step: float = 0
) -> list[Tick]:
    """Return up to about `max_count` evenly spaced ticks, labeled to the precision of the step."""
    values, step = _compute_round_tick_values(low, high, max_count + 1, min_step)
    max_magnitude = max(abs(low), abs(high))
    step_exponent = floor(log10(step) + 1e-9)

    def format_label(value: float) -> str:
        if not value:
            return "0"
        if step_exponent >= 4 and max_magnitude < 1e9:
            unit, suffix = max(
                (unit, suffix)
                for unit, suffix in MAGNITUDE_SUFFIXES[get_locale()]
                if unit <= max(max_magnitude, 1e4)
            )
            return f"{value / unit:g}{suffix}"
        if step_exponent >= 4 or (step_exponent < -4 and max_magnitude < 1e-3):
            precision = max(floor(log10(max_magnitude)) - step_exponent, 0)
            mantissa, exponent = f"{value:.{precision}e}".split("e")
            return f"{float(mantissa):.15g}e{int(exponent)}"
        thousands_separator = "," if max_magnitude >= 1e4 else ""
        return f"{value:{thousands_separator}.{max(-step_exponent, 0)}f}"

    return [(value, format_label(value).replace("-", "−")) for value in values.tolist()]


def _compute_integer_ticks(low: float, high: float, max_count: int) -> list[Tick]:
    return _compute_linear_ticks(low, high, max_count, min_step=1)


def _compute_log_ticks(low: float, high: float, max_count: int) -> list[Tick]:
    """Return ticks at powers of ten, or linear ticks if the range holds fewer than two."""
    powers, _step = _compute_round_tick_values(log10(low), log10(high), max_count + 1, min_step=1)
    if len(powers) < 2:
        return _compute_linear_ticks(low, high, min(max_count, 3))
    return [(10.0**power, _format_power_of_ten(power)) for power in powers.astype(int).tolist()]


def _format_power_of_ten(power: int) -> str:
    return f"10{str(power).translate(_SUPERSCRIPTS)}"


def _compute_date_ticks(low: float, high: float, max_count: int) -> list[Tick]:
    """Return ticks for limits in days since 1970, in the largest unit that gives several."""
    unit, unit_days, offset = next(
        ((unit, days, offset) for unit, days, offset in _DATE_UNITS if high - low > 3 * days),
        _DATE_UNITS[-1],
    )
    round_values, _step = _compute_round_tick_values(
        low / unit_days + offset, high / unit_days + offset, max_count, min_step=1
    )
    timestamps = (round_values - offset).astype(np.int64).astype(f"datetime64[{unit}]")
    epoch_days = timestamps.astype("datetime64[s]").astype(np.int64) / 86_400
    return [
        (value, str(timestamp).replace("T", " "))
        for value, timestamp in zip(epoch_days.tolist(), timestamps, strict=True)
        if low <= value <= high
    ]
