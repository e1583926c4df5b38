import numpy as np
import pytest
import torch
from scipy.special import ndtr

import marpipe as mp
from marpipe.physics.detector import Lag, with_glare


@pytest.mark.parametrize("axis", [1, 2])
def test_glare_across_an_edge_is_two_error_functions(axis):
    geometry = mp.circular_geometry(views=1, rows=120, columns=120, pixel_mm=(1.5, 0.8))
    from_edge_mm = (np.arange(120) - 59.5) * geometry.pixel_mm[axis - 1]
    edge = torch.tensor(from_edge_mm > 0).float().expand(1, 120, 120).transpose(axis, 2)
    expected = 0.94 * (from_edge_mm > 0) + 0.03 * (ndtr(from_edge_mm / 4) + ndtr(from_edge_mm / 20))
    assert with_glare(edge, geometry).transpose(axis, 2)[0, 7].numpy() == pytest.approx(expected, abs=1e-4)


def test_lag_moves_2_percent_of_a_flash_to_later_views_and_fades_by_30_percent():
    flash = torch.zeros(60, 1, 1)
    flash[1] = 1
    seen = Lag()(flash).flatten().numpy()
    assert seen == pytest.approx([0, 0.98, *(0.02 * 0.3 * 0.7 ** np.arange(58))], rel=1e-4)
    assert seen.sum() == pytest.approx(1)


def test_lag_keeps_air_at_one_and_carries_over_between_calls():
    assert torch.equal(Lag()(torch.ones(5, 2, 2)), torch.ones(5, 2, 2))
    views, lag = torch.rand(7, 2, 3, generator=torch.Generator().manual_seed(0)), Lag()
    assert torch.equal(torch.cat([lag(part) for part in views.split(3)]), Lag()(views))
