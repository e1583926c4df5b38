"""The kernels against photon transport. None of the patients here was among those that the kernels were fitted to."""

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.physics.materials import ENERGIES_KEV
from marpipe.physics.scatter import REAL_SCATTER, scattered
from marpipe.physics.spectrum import tube_beam, tube_photons

PIXELS, BINS = 60, 5
PAPER_MM = (297, 297)


def scanner(gap_mm=542, field_mm=PAPER_MM, pixels=PIXELS):
    pixel_mm = (field_mm[0] / pixels, field_mm[1] / pixels)
    return mp.circular_geometry(
        views=1, rows=pixels, columns=pixels, pixel_mm=pixel_mm, source_to_detector_mm=622 + gap_mm
    )


def primary(kv, semi_axes_mm, gap_mm, field_mm, strip_mm=0):
    """Behind an elliptic cylinder of water, with an opaque strip along its axis."""
    a, b = semi_axes_mm
    up, across = np.outer(field_mm, (np.arange(PIXELS) + 0.5) / PIXELS - 0.5) / (622 + gap_mm)
    square = 1 / a**2 + (across / b) ** 2
    depth_mm = 2 * np.sqrt(np.maximum((622 / a**2) ** 2 - square * ((622 / a) ** 2 - 1), 0)) / square
    chord_mm = depth_mm * np.sqrt(1 + across**2 + up[:, None] ** 2)
    image = np.exp(-tube_beam(kv, 3, 0.1, 0.6).through_water(chord_mm)) * (np.abs(622 * across) >= strip_mm / 2)
    return torch.tensor(image[None], dtype=torch.float32)


@pytest.fixture
def ours_and_theirs(monte_carlo_scatter):
    def both(kv, semi_axes_mm, gap_mm, field_mm, strip_mm=0, photons=500_000):
        ours = scattered(primary(kv, semi_axes_mm, gap_mm, field_mm, strip_mm), scanner(gap_mm, field_mm), field_mm=0)
        spectrum = ENERGIES_KEV, tube_photons(kv, 3, 0.1)
        theirs = monte_carlo_scatter(spectrum, semi_axes_mm, gap_mm, field_mm, strip_mm, BINS, photons)
        return ours.view(BINS, -1, BINS, PIXELS // BINS).mean((1, 3)).numpy(), theirs

    return both


@pytest.mark.parametrize(
    ("kv", "semi_axes_mm", "gap_mm", "field_mm"),
    [
        pytest.param(100, (60, 52), 542, PAPER_MM, id="knee"),
        pytest.param(70, (22, 32), 400, (200, 200), id="wrist"),
        pytest.param(100, (78, 98), 450, PAPER_MM, id="head"),
        pytest.param(90, (85, 70), 230, (120, 160), id="jaw"),
        pytest.param(110, (65, 160), 500, (300, 400), id="chest"),
        pytest.param(125, (120, 180), 450, (300, 400), id="pelvis"),
        pytest.param(110, (60, 52), 150, PAPER_MM, id="short gap"),
        pytest.param(110, (60, 52), 542, (90, 250), id="narrow beam"),
    ],
)
def test_scatter_has_the_level_and_shape_of_monte_carlo(ours_and_theirs, kv, semi_axes_mm, gap_mm, field_mm):
    ours, theirs = ours_and_theirs(kv, semi_axes_mm, gap_mm, field_mm)
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.25)
    assert ours.mean(0) / ours.mean() == pytest.approx(theirs.mean(0) / theirs.mean(), rel=0.15)


def test_metal_shields_as_much_as_in_monte_carlo(ours_and_theirs):
    knee = 100, (60, 52), 542, PAPER_MM
    bare, shielded = (np.array(ours_and_theirs(*knee, strip_mm, photons=3_000_000)) for strip_mm in (0, 26.5))
    ours, theirs = shielded[:, :, 2].sum(1) / bare[:, :, 2].sum(1)
    assert theirs < 0.8
    assert ours == pytest.approx(theirs, abs=0.05)


def test_the_setting_is_scatter_over_primary_for_each_unit_of_a_slabs_line_integral():
    slab = torch.full((1, PIXELS, PIXELS), np.exp(-2.2))
    assert scattered(slab, scanner())[0, 30, 30] / (2.2 * np.exp(-2.2)) == pytest.approx(REAL_SCATTER, rel=0.1)
    torch.testing.assert_close(scattered(slab, scanner(), 0.3), 3 * scattered(slab, scanner(), 0.1))


def test_air_and_opaque_metal_scatter_nothing_and_have_a_gradient():
    image = (torch.arange(PIXELS) % 2).float().expand(1, PIXELS, -1).clone().requires_grad_()
    scatter = scattered(image, scanner())
    scatter.sum().backward()
    assert scatter.abs().max() == 0
    assert image.grad.isfinite().all()


def test_a_small_detector_is_a_window_on_the_field_unless_the_beam_is_collimated():
    slab = torch.full((1, PIXELS, PIXELS), 0.1)
    whole, small = scanner(field_mm=(300, 300)), scanner(field_mm=(30, 30))
    torch.testing.assert_close(scattered(slab, small)[0, 30, 30], scattered(slab, whole)[0, 30, 30], rtol=0.05, atol=0)
    assert scattered(slab, small, field_mm=0).max() < 0.05 * scattered(slab, small).min()


def test_a_narrower_kernel_gives_a_sharper_peak():
    spot = torch.ones(1, PIXELS, PIXELS)
    spot[:, 28:32, 28:32] = 0.3
    peaks = [scattered(spot, scanner(), spread_mm=mm).max() for mm in (20, None, 100)]
    assert peaks[0] > peaks[1] > peaks[2]


def test_a_detector_at_the_isocentre_gets_finite_scatter():
    assert 0 < scattered(torch.full((1, PIXELS, PIXELS), 0.1), scanner(gap_mm=0)).max() < 1
