import numpy as np
import pytest

import marpipe as mp

TUBE = [((0, 0, 0), (50, 50, 1e5), 0.05), ((0, 0, 0), (46, 46, 1e5), -0.03), ((0, 0, 0), (1.5, 1.5, 1e5), 0.02)]
LAYER = [((0, 0, 0), (50, 45, 1e5), 0.02), ((0, 0, 1), (40, 40, 0.8), 0.0005), ((20, 5, 0), (3, 3, 8), 0.4)]
RANDOM = np.random.default_rng(0)


def hu(scan, offsets):
    """The RMS that these offsets of the line integrals add to the volume, inside the object."""
    volume = mp.fdk(scan.with_values(np.broadcast_to(offsets, scan.shape)), shape=(8, 40, 40), spacing_mm=1.5)
    return np.sqrt(np.mean((volume.numpy() + 1000) ** 2))


@pytest.mark.parametrize(
    "gains",
    [
        RANDOM.normal(0, 0.01, (24, 64)),
        RANDOM.normal(0, 0.01, 64),
        np.isin(np.arange(64), [19, 27, 36, 43]) * RANDOM.choice([-0.03, 0.02], 64),
    ],
    ids=["pixels", "columns", "a few columns"],
)
def test_rings_fall_by_over_half(scanner, exact_scan, gains):
    clean = mp.add_noise(exact_scan(scanner(views=120)), photons=1e6)
    mended = mp.remove_rings(clean.with_values(clean.numpy() - gains))
    assert hu(clean, mended.numpy() - clean.numpy()) < hu(clean, gains) / 2


@pytest.mark.parametrize("parts", [(), (TUBE,), (LAYER,)], ids=["limb", "centred tube and wire", "layer and pin"])
@pytest.mark.parametrize("arc_deg", [360, 210])
def test_a_scan_without_rings_stays(scanner, exact_scan, parts, arc_deg):
    clean = mp.add_noise(exact_scan(scanner(views=120, arc_deg=arc_deg), *parts), photons=1e6)
    assert hu(clean, mp.remove_rings(clean).numpy() - clean.numpy()) < 3


def test_a_turned_detector_gets_the_same_correction(scanner, exact_scan):
    scan = exact_scan(scanner())
    values = scan.numpy() + RANDOM.normal(0, 0.01, (24, 64))
    turned = mp.Geometry(scan.geometry.vectors[:, [0, 1, 2, 3, 4, 5, 9, 10, 11, 6, 7, 8]], rows=64, columns=24)
    np.testing.assert_allclose(
        mp.remove_rings(mp.Projections(values.swapaxes(1, 2), turned)).numpy().swapaxes(1, 2),
        mp.remove_rings(scan.with_values(values)).numpy(),
        atol=1e-5,
    )


def test_a_few_views_are_refused(scanner, exact_scan):
    with pytest.raises(mp.MarpipeError, match="cannot be told from the object"):
        mp.remove_rings(exact_scan(scanner(views=3)))


def test_load_scan_has_the_option(scanner, exact_scan, tmp_path):
    scan = exact_scan(scanner())
    np.save(tmp_path / "scan.npy", scan.numpy() + 0.03 * (np.arange(64) == 25))
    mended = mp.load_scan(tmp_path / "scan.npy", scan.geometry, values="line-integrals", remove_rings=True)
    assert np.abs(mended.numpy() - scan.numpy())[..., 25].max() < 0.005
