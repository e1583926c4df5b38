"""Stacks whose axes are not view, row, column."""

from dataclasses import replace
from functools import partial
from typing import Literal, get_args

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.io.limits import require_loadable, sized
from marpipe.io.stacks.images import Images

Axes = Literal["012", "021", "102", "120", "201", "210"]  # where the views, the rows and the columns are

VIEWS_FIRST: Axes = "012"
VIEWS_LAST: Axes = "201"


def reordered(images: Images, axes: Axes) -> Images:
    """The stack along view, row, column, and its flat and dark fields likewise."""
    views = _transposed(images, axes)
    flat, dark = (field and _as_the_views(field, axes, views) for field in (images.flat, images.dark))
    return replace(views, flat=flat, dark=dark)


def views_first(images: Images, geometry: Geometry) -> Images:
    """MATLAB has no one order of axes, so its arrays take the one that fits the geometry. Other images stay."""
    if not is_undecided(images):
        return images
    fitting = [axes for axes in get_args(Axes) if _shape(images, axes) == geometry.shape]
    fitting = [axes for axes in fitting if axes in (VIEWS_FIRST, VIEWS_LAST)] or fitting
    if len(fitting) > 1:
        raise undecidable(images)
    if not fitting or fitting == [VIEWS_FIRST]:
        return images
    names = ", ".join(("view", "row", "column")[fitting[0].index(axis)] for axis in "012")
    return reordered(replace(images, notes=(*images.notes, f"The array's axes were taken as {names}.")), fitting[0])


def is_undecided(images: Images) -> bool:
    """Whether the order of the axes is left to the geometry."""
    return images.any_order and not images.oriented


def undecidable(images: Images) -> MarpipeError:
    """The refusal of an array that fits its geometry in several ways."""
    return MarpipeError(
        f"{images.path} holds {sized(images.shape)} values, so its views could lie along several axes. "
        "Add --axes 201 (axes) for row, column, view, or --axes 012 for view, row, column."
    )


def _shape(images: Images, axes: Axes) -> tuple[int, int, int]:
    views, rows, columns = (images.shape[int(axis)] for axis in axes)
    return views, rows, columns


def _as_the_views(field: Images, axes: Axes, views: Images) -> Images:
    if len(field) == 1:
        return _transposed(field, "021" if axes[1] > axes[2] else VIEWS_FIRST)
    return _transposed(field, axes) if _shape(field, axes)[1:] == views.shape[1:] else field


def _transposed(images: Images, axes: Axes) -> Images:
    if axes == VIEWS_FIRST:
        return replace(images, any_order=False)
    require_loadable(images.shape, images.path)
    load = partial(_load, images, axes)
    return Images(images.path, _shape(images, axes), load, values=images.values, notes=images.notes)


def _load(images: Images, axes: Axes) -> np.ndarray:
    return images.numpy().transpose(*map(int, axes))
