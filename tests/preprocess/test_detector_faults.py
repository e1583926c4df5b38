"""What real detectors deliver. Each scan is made from closed forms, and must give those line integrals back."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

import marpipe as mp

BEAM = 2e5
NOISE = 0.015  # a little over that of a line integral through the limb
WIDE = [((4, -3, 0), (110, 90, 1e5), 0.02), ((22, 8, 0), (9, 9, 1e5), 0.02)]
OVAL = [((0, 0, 0), (75, 40, 1e5), 0.02), ((22, 8, 0), (9, 9, 1e5), 0.02)]  # wider than the field in some views
ROWS, COLUMNS = np.mgrid[:24, :64]
DOSES = (0.7 + 0.3 * np.cos(np.arange(60) * np.pi / 15))[:, None, None]
GIVEN = {"flat": {"flat": np.full((24, 64), BEAM)}, "level": {"air": BEAM}}
BEAMS = GIVEN | {"auto": {"air": "auto"}}


def stack(array, **fields):
    array = np.reshape(array, (-1, *array.shape[-2:]))
    return mp.Images(Path("scan.npy"), array.shape, lambda: array, **fields)


def made(counts, geometry, flat=None, dark=None, **settings):
    fields = {name: stack(field) for name, field in (("flat", flat), ("dark", dark)) if field is not None}
    return mp.make_scan(stack(counts, **fields), geometry, **{"values": "counts"} | settings)


def counted(scan, beam=1.0):
    return np.random.default_rng(0).poisson(BEAM * beam * np.exp(-scan.numpy()))


def worst(scan, truth):
    """The largest RMS error of a view or of a column."""
    squares = (scan.numpy() - truth.numpy()) ** 2
    return np.sqrt(max(squares.mean(axis=(1, 2)).max(), squares.mean(axis=(0, 1)).max()))


@pytest.fixture(scope="module")
def limb(scanner, exact_scan):
    return exact_scan(scanner())


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize(
    ("lit", "shapes"),
    [
        ((COLUMNS >= 2) & (COLUMNS < 62), [(24, 60)]),
        (COLUMNS < 59, [(24, 59)]),
        ((ROWS >= 8) & (ROWS < 21) & (COLUMNS >= 1), [(13, 63)]),
        (special.ndtr((ROWS - 4) / 1.2), [(rows, 64) for rows in range(14, 18)]),
        (np.hypot(ROWS - 11.5, COLUMNS - 31.5) < 32, [(24, 64)]),
        (COLUMNS > 0.15 * ROWS + 0.5, [(24, 63)]),
    ],
    ids=["sides", "one side", "three sides", "penumbra", "round", "slanted"],
)
def test_a_collimators_shadow_is_left_out(limb, exact_scan, beam, lit, shapes):
    scan = made(counted(limb, 0.02 + 0.98 * lit), limb.geometry, **BEAMS[beam])
    assert scan.shape[1:] in shapes
    assert worst(scan, exact_scan(scan.geometry)) < NOISE
    assert "collimator" in scan.notes[-1]


def test_a_shadow_in_the_flat_field_on_a_turned_and_binned_detector(scanner, exact_scan):
    truth = exact_scan(scanner(rows=64, columns=24, detector_roll_deg=90))
    lit = ((COLUMNS >= 4) & (ROWS < 18)).T
    scan = made(counted(truth, lit), truth.geometry, flat=BEAM * lit, bin_pixels=2)
    assert scan.geometry == truth.geometry.window(range(4, 64, 2), range(0, 18, 2))
    shares = np.exp(-truth.numpy()[:, 4:, :18]).reshape(60, 30, 2, 9, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(scan.numpy(), -np.log(shares), atol=0.03)
    assert not any("dead" in note for note in scan.notes)


def test_a_shadow_over_a_wide_object_and_on_a_half_fan(scanner, exact_scan):
    for truth in exact_scan(scanner(), WIDE), exact_scan(scanner(detector_offset_mm=(0, 100))):
        lit = (COLUMNS >= 2) & (COLUMNS < 61)
        scan = made(counted(truth, 0.01 + 0.99 * lit), truth.geometry, air=BEAM)
        assert 55 <= scan.shape[2] <= 59
        assert worst(scan, exact_scan(scan.geometry, *[WIDE] * (truth.geometry == scanner()))) < 2 * NOISE


@pytest.mark.parametrize("beam", BEAMS)
def test_a_narrow_field_with_scatter_in_its_shadow(scanner, exact_scan, beam):
    rod = [((2, 0, 0), (20, 18, 1e5), 0.02)]
    truth = exact_scan(scanner(), rod)
    scan = made(counted(truth, np.where(abs(COLUMNS - 31.5) < 16, 1, 0.2)), truth.geometry, **BEAMS[beam])
    assert scan.shape[2] == 32
    assert worst(scan, exact_scan(scan.geometry, rod)) < NOISE


def test_line_integrals_lose_the_same_faults(limb, exact_scan):
    counts = counted(limb, DOSES * np.where(COLUMNS < 3, 0.01, 1))
    counts[40] = 5
    scan = made(-np.log(counts / BEAM), limb.geometry, values="line-integrals")
    assert scan.shape == (59, 24, 61)
    assert worst(scan, exact_scan(scan.geometry)) < NOISE


@pytest.mark.parametrize("beam", GIVEN)
@pytest.mark.parametrize(
    ("parts", "offset_mm"),
    [
        (WIDE, 0),
        (WIDE, 100),
        (OVAL, 0),
        ([((0, 0, 0), (160, 150, 1e5), 0.002), ((50, 0, 0), (9, 9, 9), 0.02)], 100),
        ([((0, 0, 0), (80, 80, 1e5), 0.1), ((0, 0, 0), (74, 74, 1e5), -0.1)], 0),
        ([((0, 0, 0), (300, 280, 1e5), 0.005), ((20, 0, 0), (9, 9, 1e5), 0.1)], 0),
        ([((0, 0, 0), (30, 30, 1e5), 0.1)], 100),
        ([((0, 0, -24), (90, 90, 12), 0.02), ((0, 0, 0), (30, 30, 1e5), 0.02)], 0),
        ([((0, 0, 0), (200, 8, 1e5), 0.02), ((20, 0, 0), (5, 5, 5), 0.05)], 0),
    ],
    ids=[
        "wide",
        "wide on a half fan",
        "oval",
        "faint on a half fan",
        "wide pipe",
        "deep inside",
        "dense on a half fan",
        "on a wide stand",
        "board",
    ],
)
def test_a_clean_scan_is_only_divided_by_the_open_beam(scanner, exact_scan, beam, parts, offset_mm):
    truth = exact_scan(scanner(detector_offset_mm=(0, offset_mm)), parts)
    counts = counted(truth)
    scan = made(counts, truth.geometry, **GIVEN[beam])
    assert scan.geometry is truth.geometry
    np.testing.assert_allclose(scan.numpy(), -np.log(counts.clip(0.5) / BEAM), atol=1e-5)


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize(
    "doses",
    [DOSES, 2.2 * DOSES - 0.3, np.random.default_rng(1).uniform(0.5, 1, (60, 1, 1)), np.full((60, 1, 1), 0.8)],
    ids=["smooth", "above the flat's", "random", "steady"],
)
def test_each_view_is_scaled_to_its_own_dose(limb, beam, doses):
    assert worst(made(counted(limb, doses), limb.geometry, **BEAMS[beam]), limb) < NOISE


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize(
    ("parts", "offset_mm"),
    [
        ([((0, 0, 0), (58, 57, 1e5), 0.02)], 0),
        ([((3, 0, 0), (90, 80, 1e5), 0.01)], 100),
        ([((0, 0, -70), (150, 150, 80), 0.01)], 0),
    ],
    ids=["a narrow margin", "one side", "above"],
)
def test_a_little_air_tells_the_dose(scanner, exact_scan, beam, parts, offset_mm):
    truth = exact_scan(scanner(detector_offset_mm=(0, offset_mm)), parts)
    assert worst(made(counted(truth, DOSES), truth.geometry, **BEAMS[beam]), truth) < NOISE


def test_views_without_air_take_a_steady_dose_from_the_others(scanner, exact_scan):
    truth = exact_scan(scanner(), OVAL)
    assert worst(made(counted(truth), truth.geometry, air="auto"), truth) < NOISE
    with pytest.raises(mp.MarpipeError, match=r"dose changes.*show no air"):
        made(counted(truth, DOSES), truth.geometry, air="auto")


@pytest.mark.parametrize("beam", BEAMS)
def test_a_steady_dose_scales_all_views_alike(limb, beam):
    offsets = made(counted(limb, DOSES), limb.geometry, steady_dose=True, **BEAMS[beam]).numpy() - limb.numpy()
    level = 0.7 if beam == "auto" else 1
    np.testing.assert_allclose(offsets.mean(axis=(1, 2)), -np.log(DOSES.ravel() / level), atol=0.005)


def test_auto_air_bears_the_heel_effect(limb):
    heel = 1 + 0.15 * (COLUMNS / 63 - 0.5)
    scan = made(counted(limb, heel), limb.geometry, air="auto")
    assert np.abs(scan.numpy() - limb.numpy() + np.log(heel / heel.max())).mean() < NOISE


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("blank", [[0], [37], [59], [*range(14)], [20, 21, 22, 45]])
def test_frames_with_the_beam_off_are_dropped(limb, beam, blank):
    doses = np.ones((60, 1, 1))
    doses[blank] = 0
    doses[np.intersect1d(blank, [37, 20])] = 0.02  # a ghost of the view before
    dark = np.random.default_rng(1).uniform(900, 1100, (24, 64))
    settings = {
        name: value if name == "air" and beam == "auto" else value + 1000 for name, value in BEAMS[beam].items()
    }
    counts = counted(limb, doses) + dark + np.random.default_rng(2).normal(0, 5, limb.shape)
    scan = made(counts, limb.geometry, dark=dark, **settings)
    kept = np.setdiff1d(range(60), blank)
    assert scan.geometry == limb.geometry.select(kept)
    assert worst(scan, mp.Projections(limb.values[kept], scan.geometry)) < NOISE
    assert f"{len(blank)} frame(s) with the beam off were left out, with their poses: {blank[0]}," in scan.notes[-1]


def test_a_blank_frame_is_numbered_as_in_the_files(limb):
    counts = counted(limb)
    counts[30] = 0
    assert "poses: 30," in made(counts, limb.geometry, air=BEAM, every_view=3).notes[1]


@pytest.mark.parametrize("beam", GIVEN)
@pytest.mark.parametrize("top", [0.82, 0.5])
def test_clipped_air_is_restored_from_a_given_beam(limb, beam, top):
    scan = made(counted(limb).clip(0, top * BEAM), limb.geometry, **GIVEN[beam])
    assert np.abs(scan.numpy()[limb.numpy() == 0]).mean() < 0.003
    error = mp.fdk(scan).numpy() - (wanted := mp.fdk(limb).numpy())
    assert np.abs(error[wanted > -300].mean()) < 5
    assert "clipped" in scan.notes[-1]


@pytest.mark.parametrize("settings", [{"air": "auto"}, {"air": 16e4}, {"flat": np.full((24, 64), 16e4)}])
def test_clipped_air_of_an_unknown_level_is_refused(limb, settings):
    with pytest.raises(mp.MarpipeError, match="clipped at 160000"):
        made(counted(limb).clip(0, 16e4), limb.geometry, **settings)


def test_clipped_peaks_of_the_noise_do_no_harm(limb):
    assert worst(made(counted(limb).clip(0, BEAM + 300), limb.geometry, air="auto"), limb) < NOISE


@pytest.mark.parametrize("radius_mm", [70, 110, 250])
@pytest.mark.parametrize("offset_mm", [0, 20])
def test_auto_air_is_refused_without_air(scanner, exact_scan, radius_mm, offset_mm):
    parts = [((1, 0, 0), (radius_mm + offset_mm / 2,) * 2 + (1e5,), 0.015), WIDE[1]]
    truth = exact_scan(scanner(detector_offset_mm=(0, offset_mm)), parts)
    with pytest.raises(mp.MarpipeError, match="show no air"):
        made(counted(truth), truth.geometry, air="auto")


@pytest.mark.parametrize(
    "stored",
    [
        lambda counts: -np.log(counts / BEAM) / 4,
        lambda counts: np.round(-1e4 * np.log(counts / BEAM)).clip(0),
        lambda counts: np.log(counts / BEAM),
        lambda counts: np.log(counts),
        lambda counts: 1.2 * BEAM - counts,
        lambda counts: 9 * BEAM - counts,
    ],
    ids=["small integrals", "scaled integrals", "negative integrals", "logarithms", "inverted", "faintly inverted"],
)
def test_auto_air_is_refused_for_what_are_no_counts(limb, stored):
    with pytest.raises(mp.MarpipeError, match=r"no counts|not counts"):
        made(stored(counted(limb)), limb.geometry, air="auto")


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("parts", [(), ([((9, 0, 0), (8, 8, 8), 0.02)],)], ids=["limb", "ball"])
@pytest.mark.parametrize("top", [1.05, 1.3])
def test_a_negative_is_refused_whatever_the_open_beam(scanner, exact_scan, beam, parts, top):
    truth = exact_scan(scanner(), *parts)
    with pytest.raises(mp.MarpipeError, match="--inverted"):
        made(top * BEAM - counted(truth), truth.geometry, **BEAMS[beam])


def test_the_checks_see_late_views(limb):
    values = limb.numpy().copy()
    values[57] = counted(limb)[57]
    with pytest.raises(mp.MarpipeError, match="in 1 of its 60 views, which are counts"):
        made(values, limb.geometry, values="line-integrals")
    counts = counted(limb)
    counts[35:, 9, 33] = BEAM
    assert np.abs(made(counts, limb.geometry, air=BEAM).numpy() - limb.numpy()).max() < 0.1


def test_the_measured_cylinder_keeps_its_views_and_its_level(shared):
    images = mp.orient_images(mp.read_images(shared / "data/scans/cylinder"), turn_deg=90)
    distances = {"source_to_isocenter_mm": 308.7, "source_to_detector_mm": 457.7}
    geometry = mp.Geometry.circular(views=120, rows=350, columns=350, pixel_mm=0.3703, **distances)
    scan = mp.make_scan(images, geometry, values="counts", air=5e4)
    assert np.mean(np.abs(scan.numpy() + np.log(images.numpy() / 5e4)) > 1e-5) < 0.005  # its corners are shadowed
