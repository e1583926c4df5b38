"""The figure of a paper: methods side by side, with a zoomed inset and their differences from the reference."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.results import RunInfo
from marpipe.evaluate.saved_report import SavedReport
from marpipe.evaluate.scene import fullest_voxel
from marpipe.filters.morphology import bounding_box

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Plane = Literal["axial", "coronal", "sagittal"]

PLANES = ("axial", "coronal", "sagittal")
WINDOW_HU, DIFFERENCE_HU = (-400.0, 800.0), 200.0
PANEL_INCHES, FONT_POINTS = 1.6, 8
ZOOMED_SHARE, INSET_SHARE = 0.18, 0.38  # of the picture's shorter side
MARGIN_PIXELS = 6
ZOOM_COLOR, UNSCORED_COLOR = "#ffb020", "#b4b4b4"


def comparison_figure(
    run: RunInfo | str | Path,
    *,
    case: str | None = None,
    methods: Sequence[str] | None = None,
    plane: Plane = "axial",
    slice: int | None = None,
    window_hu: tuple[float, float] = WINDOW_HU,
    difference_hu: float = DIFFERENCE_HU,
) -> "Figure":
    """A Matplotlib figure of one slice of a finished run: the reference, each method, and their differences.

    The defaults are the case that the viewer opens on, all its variants, and the slice with the most metal. `slice`
    counts from 0 in the whole volume. `difference_hu` is the half width of the differences' window.
    """
    if plane not in PLANES:
        raise MarpipeError(f"There is no plane '{plane}'. {suggest(plane, PLANES)}")
    if len(window_hu) != 2 or not -math.inf < window_hu[0] < window_hu[1] < math.inf:
        raise MarpipeError(f"The window must be the lower value and then the higher, in HU, not {window_hu}.")
    if not 0 < difference_hu < math.inf:
        raise MarpipeError(f"The half width of the differences' window must be positive, not {difference_hu}.")
    report, axis = SavedReport(run), PLANES.index(plane)
    scene = _scene(report, case)
    *variants, reference = scene["rows"]
    rows = _chosen(variants, [methods] if isinstance(methods, str) else methods)
    if slice is None:
        whole = torch.from_numpy(report.volume(scene, reference["layers"]["true_metal"]))
        index, _, _ = fullest_voxel(whole.movedim(axis, 0))
    else:
        index = _kept_index(scene, axis, slice)

    def picture(row: dict[str, Any], layer: str) -> np.ndarray:
        return report.volume(scene, row["layers"][layer]).take(index, axis)[:: -1 if axis else 1]

    scored, metal = (picture(reference, layer) > 0 for layer in ("scored", "true_metal"))
    box = bounding_box(torch.from_numpy(held), MARGIN_PIXELS) if (held := scored | metal).any() else np.s_[:, :]
    pictures = [(row["name"], picture(row, "hu")[box]) for row in (reference, *rows)]
    pixel_mm = np.delete(scene["grid"]["spacing_mm"], axis)
    figure = _drawn(pictures, scored[box], metal[box], pixel_mm, window_hu, difference_hu)
    figure.set_label(f"the case {scene['name']}, {plane} slice {index + scene['corner'][axis]}")
    return figure


def _scene(report: SavedReport, case: str | None) -> dict[str, Any]:
    if report.viewer is None:
        raise MarpipeError(f"The run in {report.folder} keeps no volumes to draw. Give its write_report `sections`.")
    scenes = {scene["name"]: scene for scene in report.viewer["scenes"]}
    if case is not None and case not in scenes:
        raise MarpipeError(f"The run has no case '{case}'. {suggest(case, scenes)}")
    return scenes[report.viewer["opening"] if case is None else case]


def _chosen(variants: list[dict[str, Any]], methods: Sequence[str] | None) -> list[dict[str, Any]]:
    by_name = {row["name"]: row for row in variants}
    for name in methods or ():
        if name not in by_name:
            raise MarpipeError(f"The case has no variant '{name}'. {suggest(name, by_name)}")
    return [by_name[name] for name in methods or by_name]


def _kept_index(scene: dict[str, Any], axis: int, number: int) -> int:
    first, count = scene["corner"][axis], scene["grid"]["shape"][axis]
    if number not in range(first, first + count):
        raise MarpipeError(
            f"The run keeps no {PLANES[axis]} slice {number}. Choose from {first} to {first + count - 1}."
        )
    return int(number) - first


def _drawn(
    pictures: list[tuple[str, np.ndarray]],
    scored: np.ndarray,
    metal: np.ndarray,
    pixel_mm: np.ndarray,
    window_hu: tuple[float, float],
    difference_hu: float,
) -> "Figure":
    """The first picture is the reference. The axes count mm from the top left corner."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    size_mm = height_mm, width_mm = pixel_mm * scored.shape
    inches = PANEL_INCHES * len(pictures) + 0.7, 2 * PANEL_INCHES * height_mm / width_mm + 0.35
    figure = Figure(figsize=inches, dpi=300, layout="compressed")
    top, bottom = figure.subplots(2, len(pictures), gridspec_kw={"wspace": 0.01, "hspace": 0.01})
    placed = {"extent": (0, width_mm, height_mm, 0), "interpolation": "none"}
    grey: dict[str, Any] = placed | {"cmap": "gray", "vmin": window_hu[0], "vmax": window_hu[1]}
    signed_map = colormaps["RdBu_r"].with_extremes(bad=UNSCORED_COLOR)
    signed: dict[str, Any] = placed | {"cmap": signed_map, "vmin": -difference_hu, "vmax": difference_hu}
    zoomed_mm = _zoomed_corner_mm(metal, pixel_mm)

    for axes, (name, values) in zip(top, pictures, strict=True):
        shown = axes.imshow(values, **grey)
        axes.set_title(name, fontsize=FONT_POINTS, pad=3, parse_math=False)
        _inset(axes, zoomed_mm, size_mm).imshow(values, **grey)
    for axes, (_, values) in zip(bottom[1:], pictures[1:], strict=True):
        difference = axes.imshow(np.ma.masked_where(~scored, values - pictures[0][1]), **signed)
    for axes in (*top, *bottom):
        axes.set_axis_off()
    bottom[0].set_box_aspect(height_mm / width_mm)
    bottom[0].text(0.5, 0.5, "Method minus twin.\nGrey is not scored.", ha="center", va="center", fontsize=FONT_POINTS)
    _scale_bar(top[0], width_mm)
    for image, row in ((shown, top), (difference, bottom)):
        bar = figure.colorbar(image, ax=row, pad=0.01, shrink=0.9, aspect=14)
        bar.set_label("HU", fontsize=FONT_POINTS)
        bar.ax.tick_params(labelsize=FONT_POINTS - 1)
    return figure


def _zoomed_corner_mm(metal: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray:
    """The top left of the square that holds the most metal."""
    from scipy.ndimage import gaussian_filter

    size_mm = pixel_mm * metal.shape
    side_mm = ZOOMED_SHARE * size_mm.min()
    density = gaussian_filter(metal.astype(float), side_mm / 4 / pixel_mm, mode="constant")
    middle_mm = (
        (np.add(np.unravel_index(density.argmax(), metal.shape), 0.5)) * pixel_mm if metal.any() else size_mm / 2
    )
    return np.clip(middle_mm - side_mm / 2, 0, size_mm - side_mm)


def _inset(axes: "Axes", corner_mm: np.ndarray, size_mm: np.ndarray) -> "Axes":
    """It lies in the corner furthest from the square that it enlarges, but never on the scale bar."""
    from matplotlib.patches import Rectangle

    (top_mm, left_mm), side_mm = corner_mm, ZOOMED_SHARE * size_mm.min()
    axes.add_patch(Rectangle((left_mm, top_mm), side_mm, side_mm, fill=False, color=ZOOM_COLOR, linewidth=0.6))
    height, width = INSET_SHARE * size_mm.min() / size_mm
    down, across = (corner_mm + side_mm / 2) / size_mm
    left, bottom = max([(0, 1), (1, 1), (1, 0)], key=lambda corner: math.dist(corner, (across, 1 - down)))
    inset = axes.inset_axes((left * (1 - width), bottom * (1 - height), width, height))
    inset.set(xlim=(left_mm, left_mm + side_mm), ylim=(top_mm + side_mm, top_mm), xticks=[], yticks=[])
    inset.spines[:].set(color=ZOOM_COLOR, linewidth=0.6)
    return inset


def _scale_bar(axes: "Axes", width_mm: float) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    decade = 10.0 ** math.floor(math.log10(width_mm / 4))
    length_mm = max(multiple * decade for multiple in (1, 2, 5) if multiple * decade <= width_mm / 4)
    style = {"color": "white", "size_vertical": width_mm / 150, "fontproperties": {"size": FONT_POINTS - 1}}
    bar = AnchoredSizeBar(axes.transData, length_mm, f"{length_mm:g} mm", "lower left", pad=0.25, **style)
    bar.patch.set(facecolor="black", edgecolor="none", alpha=0.6)
    axes.add_artist(bar)
