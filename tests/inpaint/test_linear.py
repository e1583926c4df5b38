import numpy as np
import pytest
import torch

from marpipe.inpaint.linear import linear_fill


def interpolated(line, hidden):
    return np.interp(np.arange(len(line)), np.flatnonzero(~hidden), line[~hidden])


@pytest.mark.parametrize(("along", "axis"), [("rows", 2), ("columns", 1)])
def test_every_line_matches_numpy(along, axis):
    random = np.random.default_rng(0)
    values, mask = random.random((3, 20, 25)), random.random((3, 20, 25)) < 0.5
    filled = linear_fill(torch.tensor(values), torch.tensor(mask), along).numpy()
    lines = (np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]) for array in (values, mask, filled))
    for line, hidden, result in zip(*lines, strict=True):
        np.testing.assert_allclose(result, interpolated(line, hidden), atol=1e-12)


def test_whole_rows_are_filled_along_columns():
    values = np.random.default_rng(0).random((1, 12, 9))
    mask = np.zeros(values.shape, bool)
    mask[0, 4:8] = mask[0, 3, 2:5] = True
    filled = linear_fill(torch.tensor(values), torch.tensor(mask)).numpy()
    np.testing.assert_allclose(filled[0, 3], interpolated(values[0, 3], mask[0, 3]))
    for column in range(9):
        np.testing.assert_allclose(filled[0, 4:8, column], interpolated(values[0, :, column], mask[0, :, column])[4:8])


def test_a_plane_is_restored_under_a_cross():
    plane = (2 * torch.arange(12.0)[:, None] - 3 * torch.arange(9.0))[None]
    mask = torch.zeros(plane.shape, dtype=torch.bool)
    mask[0, 4:8] = mask[0, :, 2:5] = True
    torch.testing.assert_close(linear_fill(plane.masked_fill(mask, 99), mask), plane)
