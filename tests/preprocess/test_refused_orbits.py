import numpy as np
import pytest

import marpipe as mp


def reconstructed(scan):
    return mp.fdk(scan, shape=(1, 4, 4), spacing_mm=2).numpy()


def lifted(geometry, source_mm, detector_mm):
    vectors = geometry.vectors.copy()
    vectors[:, 2] += source_mm
    vectors[:, 5] += detector_mm
    return geometry.with_vectors(vectors)


def joined(first, second):
    return first.with_vectors(np.vstack([first.vectors, second.vectors]))


def helix(geometry, rise_mm):
    heights_mm = np.linspace(-rise_mm / 2, rise_mm / 2, geometry.views)
    return lifted(geometry, heights_mm, heights_mm)


@pytest.mark.parametrize(
    ("orbit", "cause"),
    [
        (lambda circle: helix(circle(rows=8, arc_deg=720), 20), "moves 20 mm along.*helix.* 16 mm high"),
        (lambda circle: helix(circle(), 20), "helix"),
        (lambda circle: helix(circle(arc_deg=220), 20), "helix"),
        (lambda circle: helix(circle(arc_deg=720), 200), "helix"),
        (lambda circle: joined(circle(), lifted(circle(), 25, 25)), "moves 25 mm along.*stacked circles"),
        (lambda circle: lifted(circle(), 150, -150), "by 23 degrees or more, as in laminography"),
        (lambda circle: circle(arc_deg=250, detector_offset_mm=(0, 100)), "needs a full circle, not 250"),
        (lambda circle: joined(*(circle(detector_offset_mm=(0, mm)) for mm in (100, -100))), "moves sideways"),
        (lambda circle: joined(circle(rows=64), circle(rows=64, detector_roll_deg=90)), "turns in its own plane"),
    ],
)
def test_an_orbit_beyond_fdk_is_refused_with_its_cause(scanner, orbit, cause):
    geometry = orbit(scanner)
    with pytest.raises(mp.MarpipeError, match=cause):
        reconstructed(mp.Projections(np.zeros(geometry.shape), geometry))


@pytest.mark.parametrize(
    "orbit",
    [
        lambda circle: helix(circle(), 4),
        lambda circle: lifted(
            circle(), 10 * np.cos(np.arange(60) * np.pi / 15), -10 * np.cos(np.arange(60) * np.pi / 15)
        ),
        lambda circle: circle(arc_deg=220, detector_offset_mm=(30, 20)),
    ],
    ids=["drift", "saddle", "offset short scan"],
)
def test_an_orbit_near_a_circle_gives_water(scanner, exact_scan, orbit):
    scan = exact_scan(orbit(scanner), [((0, 0, 0), (40, 40, 1e5), 0.02)])
    np.testing.assert_allclose(reconstructed(scan), 0, atol=10)


@pytest.mark.parametrize("scale", [1, 0.01])
def test_the_summary_names_a_helix_at_any_scale(scanner, scale):
    drifting, helical = (helix(scanner(), mm).transformed(np.diag([scale] * 3 + [1])) for mm in (4, 20))
    assert mp.describe_geometry(drifting)["FDK"] == "a full circle"
    assert "helix" in mp.describe_geometry(helical)["FDK"]
