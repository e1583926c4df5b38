"""The biharmonic solver on the CPU: one view a thread, over tables of each unknown's neighbours and parents."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
from torch import Tensor

from marpipe.operators.biharmonic.pyramid import COARSE_GAIN, MAX_ITERATIONS, TOLERANCE, Pyramid

# The 13 points of L L: row offset, column offset, weight.
_STENCIL = np.array(
    [(0, 0, 20)]
    + [(row, column, -8) for row, column in ((-1, 0), (1, 0), (0, -1), (0, 1))]
    + [(row, column, 2) for row in (-1, 1) for column in (-1, 1)]
    + [(row, column, 1) for row, column in ((-2, 0), (2, 0), (0, -2), (0, 2))]
)
_PARENT_WEIGHTS = np.array([9, 3, 3, 1]) / 16

_compiled = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def solve(images: Tensor, pyramid: Pyramid) -> int:
    """Fill float64 `images` (channels, views, rows, columns), zero where unknown. Returns the most iterations."""
    pixels, unknown, levels = images.flatten(2).numpy(), pyramid.unknown.numpy(), np.array(pyramid.levels)
    settings = COARSE_GAIN, TOLERANCE, MAX_ITERATIONS  # numba's cache would freeze another file's constants

    def solve_view(view: int) -> int:
        places = np.flatnonzero(unknown[view])
        # Every known place gets the same number, of a spare last entry that the solver keeps at zero.
        numbers = np.full(unknown.shape[1], len(places), np.uint32)
        numbers[places] = np.arange(len(places))
        hidden = places[: int(pyramid.counts[view, 0])]
        around = _stencil_places(hidden, levels[0, 1], levels[0, 2])
        neighbours, parents = numbers[around], _parent_numbers(places, numbers, levels)
        most = 0
        for image in pixels[:, view]:
            residual = np.empty(len(hidden))
            _bend(-image, around, residual)
            image[hidden], iterations = _conjugate_gradients(residual, neighbours, parents, settings)
            most = max(most, iterations)
        return most

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return max(pool.map(solve_view, range(len(unknown))))


@_compiled
def _mirrored(index: int, length: int) -> int:
    return max(0, min(max(index, -1 - index), 2 * length - 1 - max(index, -1 - index)))


@_compiled
def _stencil_places(places: np.ndarray, rows: int, columns: int) -> np.ndarray:
    around = np.empty((len(places), len(_STENCIL)), np.uint32)
    for node, place in enumerate(places):
        row, column = divmod(place, columns)
        for point in range(len(_STENCIL)):
            down, right, _ = _STENCIL[point]
            around[node, point] = _mirrored(row + down, rows) * columns + _mirrored(column + right, columns)
    return around


@_compiled
def _parent_numbers(places: np.ndarray, numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
    parents = np.full((len(places), 4), len(places), np.uint32)
    level = 0
    for node, place in enumerate(places):
        if place >= levels[-1, 0]:
            break
        while place >= levels[level + 1, 0]:
            level += 1
        row, column = divmod(place - levels[level, 0], levels[level, 2])
        first, rows, columns = levels[level + 1]
        for far_row in range(2):
            for far_column in range(2):
                parent_row = _mirrored(row // 2 + far_row * (row % 2 * 2 - 1), rows)
                parent_column = _mirrored(column // 2 + far_column * (column % 2 * 2 - 1), columns)
                parents[node, 2 * far_row + far_column] = numbers[first + parent_row * columns + parent_column]
    return parents


@_compiled
def _bend(values: np.ndarray, neighbours: np.ndarray, out: np.ndarray) -> float:
    """out = L L values. Returns values . out."""
    energy = 0.0
    for node in range(len(neighbours)):
        total = 0.0
        for point in range(len(_STENCIL)):
            total += _STENCIL[point, 2] * values[neighbours[node, point]]
        out[node] = total
        energy += total * values[neighbours[node, 0]]
    return energy


@_compiled
def _precondition(residual: np.ndarray, parents: np.ndarray, coarse_gain: float, out: np.ndarray) -> float:
    """out = z at every level. Returns r . z. Parents have higher numbers than their children, so two sweeps do."""
    out[len(residual) :] = 0
    for node in range(len(residual)):
        out[node] = residual[node]
    for node in range(len(parents)):
        value = out[node]
        for parent in range(4):
            out[parents[node, parent]] += _PARENT_WEIGHTS[parent] * value
    out[-1] = 0
    for node in range(len(parents) - 1, -1, -1):
        total = 0.0
        for parent in range(4):
            total += _PARENT_WEIGHTS[parent] * out[parents[node, parent]]
        out[node] += coarse_gain * total
    error = 0.0
    for node in range(len(residual)):
        error += residual[node] * out[node]
    return error


@_compiled
def _conjugate_gradients(
    residual: np.ndarray, neighbours: np.ndarray, parents: np.ndarray, settings: tuple[float, float, int]
) -> tuple[np.ndarray, int]:
    coarse_gain, tolerance, max_iterations = settings
    count = len(residual)
    solution, bent = np.zeros(count), np.zeros(count)
    direction, smoothed = np.zeros(len(parents) + 1), np.zeros(len(parents) + 1)
    first_error = last_error = error = _precondition(residual, parents, coarse_gain, smoothed)
    iterations = 0
    while error > tolerance * first_error and iterations < max_iterations:
        kept = error / last_error
        for node in range(count):
            direction[node] = smoothed[node] + kept * direction[node]
        step = error / _bend(direction, neighbours, bent)
        for node in range(count):
            solution[node] += step * direction[node]
            residual[node] -= step * bent[node]
        last_error, error = error, _precondition(residual, parents, coarse_gain, smoothed)
        iterations += 1
    return solution, iterations
