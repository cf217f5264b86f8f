"""The choice of the axis that holds a chart's category labels."""

from slopewise.formatting.values import escape_unprintable
from slopewise.plotting.charts.chart import Chart

_MIN_CHART_WIDTH = 40
"""The characters that fit across a chart on a phone."""


def orient_chart(chart: Chart) -> Chart:
    """Return `chart`, transposed if its categorical x axis would have to truncate a label."""
    names = chart.x.category_labels
    if not names:
        return chart
    labels = (label.strip() for _value, label in chart.x.compute_ticks(_MIN_CHART_WIDTH))
    if list(labels) == [escape_unprintable(name).strip() for name in names]:
        return chart
    # The y axis points up, so reverse the levels to put the first at the top.
    marks = [mark._replace(x=mark.y, y=len(names) - 1 - mark.x) for mark in chart.marks]
    return chart._replace(x=chart.y, y=chart.x._replace(category_labels=names[::-1]), marks=marks)
