import numpy as np
import pytest
import torch
from skimage.transform import radon

from marpipe.reconstruction.radon import Radon

ANGLES = np.linspace(0, np.pi, 120, endpoint=False)
DIRECTIONS = np.column_stack([np.sin(ANGLES), np.cos(ANGLES)])


def gaussian(shape, pixel, center, sigma):
    y, x = ((np.arange(n) - (n - 1) / 2) * size - at for n, size, at in zip(shape, pixel, center, strict=True))
    return torch.tensor(np.exp(-(y[:, None] ** 2 + x**2) / (2 * sigma**2)), dtype=torch.float32)[None]


@pytest.mark.parametrize(("shape", "pixel", "columns"), [((64, 64), (1, 1), 93), ((31, 70), (2, 1), 97)])
def test_a_gaussian_projects_to_its_closed_form_and_comes_back(shape, pixel, columns):
    center, sigma = (-9, 14), 3
    operator, blob = (
        Radon(shape, pixel, DIRECTIONS, columns, torch.device("cpu")),
        gaussian(shape, pixel, center, sigma),
    )
    from_center = np.arange(columns) - (columns - 1) / 2 - (DIRECTIONS @ center)[:, None]
    views = operator.project(torch.cat([blob, -2 * blob]))
    expected = np.sqrt(2 * np.pi) * sigma * np.exp(-(from_center**2) / (2 * sigma**2))
    np.testing.assert_allclose(views, expected[:, None] * [[1], [-2]], atol=0.03)
    np.testing.assert_allclose(operator.reconstruct(views), torch.cat([blob, -2 * blob]), atol=0.005)


def test_it_agrees_with_scikit_image():
    blobs = gaussian((65, 65), (1, 1), (5, -12), 4) + gaussian((65, 65), (1, 1), (-14, 3), 2.5)
    views = Radon((65, 65), (1, 1), DIRECTIONS, 65, torch.device("cpu")).project(blobs)[:, 0]
    theirs = radon(blobs[0].numpy() * (blobs[0].numpy() > 1e-4), -np.degrees(ANGLES)).T
    np.testing.assert_allclose(views, theirs, atol=0.01 * theirs.max())
