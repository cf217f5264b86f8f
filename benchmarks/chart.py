"""Draw the manual's chart from the table of the default fit in docs/performance.md.

Usage: python benchmarks/chart.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

from slopewise.plotting.charts.palette import BLUE, MUTED, VERMILION

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
ROW_PATTERN = re.compile(r"^\| ([\d,]+ × [^|]+) \|[^|]+\|[^|]+\| ([\d.]+)× \|", re.MULTILINE)


def read_ratios():
    """Return the ratio of each shape in the page's section on the default fit."""
    page = (DOCS_DIRECTORY / "performance.md").read_text()
    section = page.partition("## The default fit")[2].partition("\n## ")[0]
    return {shape: float(ratio) for shape, ratio in ROW_PATTERN.findall(section)}


def main():
    ratios = read_ratios()
    figure = Figure(figsize=(7.5, 0.9 + 0.26 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colors = [BLUE if ratio >= 1 else VERMILION for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), color=colors)
    axes.bar_label(bars, fmt="{:.1f}×", padding=3)
    axes.axvline(1, color=MUTED, linestyle="--", linewidth=1, zorder=0)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("The fastest peer's time, divided by slopewise's")
    figure.savefig(DOCS_DIRECTORY / "images" / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
