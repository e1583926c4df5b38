"""Stages that cut the report's pictures out of projections and volumes."""

from dataclasses import dataclass, field

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.errors import MarpipeError
from marpipe.core.grid import require_same_grid
from marpipe.core.stage import stage
from marpipe.evaluate.regions import Regions
from marpipe.evaluate.scores import score_trace


@dataclass(frozen=True)
class Scale:
    """A window and its Matplotlib colour map. NaN is drawn in `marked_color`, and means `marked`."""

    low: float
    high: float
    unit: str
    colormap: str = "gray"
    marked: str = ""
    marked_color: str = "#ffb020"


@dataclass(frozen=True)
class Figure:
    """A row of pictures, by label, the top row of pixels first. Each variant adds its `own` to the `shared` ones."""

    title: str
    caption: str
    scale: Scale
    aspect: float  # width over height, in mm
    shared: dict[str, np.ndarray] = field(default_factory=dict)
    own: dict[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@stage
def picture_trace(scan: Projections, trace: Trace, reference: Trace, *, view: NonNegativeInt = 0) -> list[Figure]:
    """One view of the scan with the true trace, the trace that was found, and what that missed.

    view: which view, counted from 0.
    """
    require_same_geometry(scan, trace)
    scores = {score.metric: score.value for score in score_trace(trace, reference)}
    measured, found, true = (upright_view(scan, values, view) for values in (scan.values, trace.mask, reference.mask))
    masks = {"true trace": true, "trace found": found, "missed": true & ~found}
    pictures = {"measured": measured} | {label: np.where(mask, np.nan, measured) for label, mask in masks.items()}
    caption = f"View {view}."
    if scores:
        caption += f" Over all views, the trace found holds {scores['recall']:.2f}% of the true trace."
    scale = Scale(0, round(1.5 * _peak(measured[~true]), 1), "line integral", marked="trace")
    return [Figure("Metal trace", caption, scale, detector_aspect(scan), pictures)]


@stage
def picture_projections(
    filled: Projections,
    reference: Projections,
    trace: Trace,
    *,
    view: NonNegativeInt = 0,
    difference: PositiveFloat = 0.15,
) -> list[Figure]:
    """One filled view beside the truth, their difference, and the fill's uncertainty where it has one.

    view: which view, counted from 0.
    difference: the half width of the difference's window, as a line integral.
    """
    require_same_geometry(filled, reference)
    require_same_geometry(filled, trace)
    result, truth, mask = (
        upright_view(filled, values, view) for values in (filled.values, reference.values, trace.mask)
    )
    unit, aspect, peak = "line integral", detector_aspect(filled), _peak(truth)
    grey = Scale(round(peak / 4, 1), peak, unit, marked="to fill")
    shared = {"truth": truth, "to fill": np.where(mask, np.nan, truth)}
    signed = Scale(-difference, difference, unit, "RdBu_r")
    figures = [
        Figure("Projections", f"View {view}.", grey, aspect, shared, {"": result}, filled.notes),
        Figure("Projections minus the truth", f"View {view}.", signed, aspect, own={"": result - truth}),
    ]
    if filled.uncertainty is not None:
        own = {
            "predicted standard deviation": upright_view(filled, filled.uncertainty, view),
            "actual absolute error": np.abs(result - truth) * mask,
        }
        caption = f"View {view}. Where the map is bright, the network is guessing: do not trust anatomy there."
        figures.append(Figure("Uncertainty", caption, Scale(0, difference / 2, unit, "magma"), aspect, own=own))
    return figures


@stage
def picture_volume(
    volume: Volume,
    reference: Volume,
    regions: Regions,
    restored: Volume | None = None,
    *,
    window_hu: tuple[float, float] = (-400, 800),
    difference_hu: PositiveFloat = 200,
) -> list[Figure]:
    """The axial and the coronal slice that hold the most metal, beside the reference, and their differences.

    With `restored`, the volume with its metal put back, the slices and the differences are those of that.

    window_hu: the values shown as black and as white.
    difference_hu: the half width of the differences' window.
    """
    if window_hu[0] >= window_hu[1]:
        raise MarpipeError(f"window_hu must be the lower value and then the higher, not {window_hu}.")
    restored = restored or volume
    require_same_grid(volume.grid, reference.grid, regions.grid, restored.grid)
    grey, signed = (
        Scale(*window_hu, "HU"),
        Scale(-difference_hu, difference_hu, "HU", "RdBu_r", "not scored", "#3a414d"),
    )
    figures = []
    for axis, plane, top in ((0, "Axial", "The front"), (1, "Coronal", "The head")):
        index = _telling_slice(regions, axis)
        shown, truth, scored = (
            values.select(axis, index).numpy(force=True)[:: -1 if axis else 1].copy()
            for values in (restored.hu, reference.hu, regions.limb)
        )
        caption = f"At {'zy'[axis]} = {volume.grid.axes_mm()[axis][index]:.1f} mm. {top} is up."
        aspect = volume.grid.size_mm[2] / volume.grid.size_mm[1 - axis]
        error = np.where(scored, shown - truth, np.nan)
        figures += [
            Figure(f"{plane} slice", caption, grey, aspect, {"metal-free twin": truth}, {"": shown}),
            Figure(f"{plane} slice minus the twin", caption, signed, aspect, own={"": error}),
        ]
    return figures


def _telling_slice(regions: Regions, axis: int) -> int:
    others = tuple(other for other in range(3) if other != axis)
    metal, limb = regions.metal.sum(others), regions.limb.sum(others)
    metal = metal * (limb > limb.max() / 2)  # a slice that is hardly scored shows little
    return int((metal if metal.any() else limb).argmax())


def upright_view(scan: Projections, values: torch.Tensor, view: int) -> np.ndarray:
    """One view of values that lie like the scan's, with +z at the top."""
    if view >= scan.geometry.views:
        raise MarpipeError(f"There is no view {view} to show. Choose one from 0 to {scan.geometry.views - 1}.")
    return values[view].numpy(force=True)[:: -1 if scan.geometry.row_steps[view, 2] > 0 else 1].copy()


def detector_aspect(scan: Projections) -> float:
    """Width over height, in mm."""
    height_mm, width_mm = np.multiply(scan.shape[1:], scan.geometry.pixel_mm)
    return float(width_mm / height_mm)


def _peak(values: np.ndarray) -> float:
    return round(float(values.max(initial=0.1)), 1)
