"""An animated GIF of a descent: the parameter path, the fitted curve and the loss, in sync."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from PIL import Image

from slopewise.descent.run import Descent
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import OptionError
from slopewise.plotting.charts.chart import FigureSpec, Mark
from slopewise.plotting.charts.comparisons import build_excess_loss_chart
from slopewise.plotting.charts.loss_surface import build_fit_loss_surface
from slopewise.plotting.charts.playback import ANIMATION_COLOR, AnimatedFit, DescentFrames
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import format_descent_heading
from slopewise.plotting.figures.layout import create_figure
from slopewise.plotting.figures.panels import add_mark
from slopewise.plotting.figures.style import use_figure_style

_DPI = 100
_FRAME_MS = 80
_EARLY_FRAME_MS = 300
_LAST_FRAME_MS = 2_000
_EARLY_FRAME_COUNT = 8
"""The first iterations make most of the progress, so their frames are shown for longer."""

# Panel indices. The contour panel is optional, so the others count from the end.
_CONTOUR_PANEL = 0
_FIT_PANEL = -2
_LOSS_PANEL = -1


def write_animation(file: BinaryIO, result: AssessedResult) -> None:
    """Write the descent of `result` to `file` as a GIF. Raise `OptionError` if none ran."""
    if result.descent is None:
        raise OptionError(
            "No descent ran, so there is nothing to animate. Use --solver gd.", code="no_descent"
        )
    images = _iter_frame_images(PlotData(result), result.descent)
    # The last frame contains every color. With one shared palette, the encoder stores only the
    # pixels that change between frames.
    palette = next(images).quantize(128, Image.Quantize.FASTOCTREE)
    frames = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    durations = [
        _EARLY_FRAME_MS if index < _EARLY_FRAME_COUNT else _FRAME_MS
        for index in range(len(frames) - 1)
    ]
    frames[0].save(
        file,
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=[*durations, _LAST_FRAME_MS] if durations else 0,
        loop=0,
    )


def _iter_frame_images(plot_data: PlotData, descent: Descent) -> Iterator[Image.Image]:
    """Yield the last frame of `descent`, for the palette, and then every frame in order."""
    frames = DescentFrames.from_descent(descent)
    animated_fit = AnimatedFit(plot_data)
    empty_loss_chart = build_excess_loss_chart([frames.loss_curve])._replace(marks=[])
    panels = [animated_fit.background_chart, empty_loss_chart]
    paths_by_panel: dict[int, Any] = {_LOSS_PANEL: (frames.steps, frames.excess_losses)}
    if plot_data.experiments:
        loss_surface = build_fit_loss_surface(plot_data)
        panels.insert(_CONTOUR_PANEL, loss_surface.contour_chart)
        paths_by_panel[_CONTOUR_PANEL] = loss_surface.project_thetas(frames.thetas)

    readouts = frames.format_readouts()
    figure = create_figure(FigureSpec([panels], format_descent_heading(plot_data)))
    figure.set_dpi(_DPI)
    with use_figure_style():
        # Transparent, so that the layout reserves its space but the background omits it.
        readout_label = figure.supxlabel(readouts[0], x=0.01, ha="left", size="medium", alpha=0)
    canvas: Any = figure.canvas
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    frame_count = len(readouts)
    for frame_index in (frame_count - 1, *range(frame_count)):
        canvas.restore_region(background)
        curve = animated_fit.compute_curve(descent, frames.thetas[frame_index])
        marks = [(_FIT_PANEL, Mark("line", *curve, ANIMATION_COLOR))]
        for panel_index, (x, y) in paths_by_panel.items():
            path_marks = _build_path_marks(x[: frame_index + 1], y[: frame_index + 1])
            marks += [(panel_index, mark) for mark in path_marks]
        with use_figure_style():
            for panel_index, mark in marks:
                artist = add_mark(figure.axes[panel_index], mark)
                figure.draw_artist(artist)
                artist.remove()
            readout_label.set(text=readouts[frame_index], alpha=1)
            figure.draw_artist(readout_label)
        size = canvas.get_width_height()
        yield Image.frombuffer("RGBA", size, canvas.buffer_rgba()).convert("RGB")


def _build_path_marks(x: Any, y: Any) -> list[Mark]:
    """Return a line through the iterates at `x` and `y`, with a larger marker on the last."""
    return [
        Mark("thin", x, y, ANIMATION_COLOR),
        Mark("beads", x, y, ANIMATION_COLOR),
        Mark("marker", x[-1:], y[-1:], ANIMATION_COLOR),
    ]
