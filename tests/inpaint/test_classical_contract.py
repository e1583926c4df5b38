import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.inpaint.common import fill_trace

SCANNER = {"views": 6, "source_to_isocenter_mm": 600, "source_to_detector_mm": 1100, "rows": 11, "columns": 14}
GEOMETRY = mp.Geometry.circular(**SCANNER, pixel_mm=20)
RANDOM = np.random.default_rng(0)
VALUES = RANDOM.random(GEOMETRY.shape, np.float32)
MASK = RANDOM.random(GEOMETRY.shape) < 0.3

every_fill = pytest.mark.parametrize("name", ["inpaint_linear", "inpaint_biharmonic", "inpaint_prior"])


def fill(name, values=VALUES, mask=MASK):
    return getattr(mp, name)(mp.Projections(values, GEOMETRY, water_per_mm=0.03), mp.Trace(mask, GEOMETRY))


@every_fill
def test_known_pixels_return_bit_for_bit_and_hidden_ones_are_ignored(name):
    values = VALUES.copy()
    filled = fill(name, values)
    assert np.array_equal(values, VALUES)
    assert np.array_equal(filled.numpy()[~MASK], VALUES[~MASK])
    assert filled.water_per_mm == 0.03
    assert np.array_equal(fill(name, VALUES + 50 * MASK).numpy(), filled.numpy())


@every_fill
def test_an_empty_trace_changes_nothing(name):
    assert np.array_equal(fill(name, mask=np.zeros_like(MASK)).numpy(), VALUES)


@every_fill
def test_a_scan_of_air_stays_air(name):
    assert not fill(name, np.zeros_like(VALUES)).numpy().any()


@every_fill
def test_a_view_that_is_all_trace_is_named(name):
    mask = MASK.copy()
    mask[[2, 4]] = True
    with pytest.raises(mp.MarpipeError, match=r"every pixel of view 2 \(and of 1 more\)"):
        fill(name, mask=mask)


@every_fill
def test_a_trace_of_another_scan_is_refused(name):
    other = mp.Geometry.circular(**SCANNER, pixel_mm=21)
    with pytest.raises(mp.MarpipeError, match="different geometries"):
        getattr(mp, name)(mp.Projections(VALUES, GEOMETRY), mp.Trace(MASK, other))


def test_a_fill_sees_zeros_in_the_trace_and_cannot_change_the_rest():
    filled = fill_trace(mp.Projections(VALUES, GEOMETRY), mp.Trace(MASK, GEOMETRY), lambda values, _: values + 7)
    torch.testing.assert_close(filled.numpy(), np.where(MASK, 7, VALUES), rtol=0, atol=0)
