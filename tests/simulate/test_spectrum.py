"""NIST's figures are Hubbell and Seltzer's tables, as GitHub's ehsteve/roentgen holds them in roentgen/data."""

import numpy as np
import pytest
import spekpy
import torch
import xraydb
from scipy.optimize import brentq

from marpipe.physics.materials import ENERGIES_KEV, attenuation_per_mm, reference_kev
from marpipe.physics.spectrum import Beam, panel_response, tube_beam, tube_photons

# NIST's mass energy-absorption coefficients of air: keV, cm^2/g.
AIR = {10: 4.742, 15: 1.334, 20: 0.5389, 30: 0.1537, 40: 0.06833, 50: 0.04098, 60: 0.03041, 80: 0.02407, 100: 0.02325}


def half_value_layer_mm(kv, aluminium_mm, copper_mm=0):
    absorbed = np.exp(np.interp(np.log(ENERGIES_KEV), np.log(list(AIR)), np.log(list(AIR.values()))))
    kerma = tube_photons(kv, aluminium_mm, copper_mm) * ENERGIES_KEV * absorbed
    aluminium = attenuation_per_mm("aluminium", ENERGIES_KEV)
    return brentq(lambda mm: kerma @ np.exp(-mm * aluminium) - kerma.sum() / 2, 0, 30)


@pytest.mark.parametrize(
    ("material", "density", "nist_cm2_per_g"),
    [
        ("water", 1.0, [0.2683, 0.2059, 0.1707]),
        ("bone", 1.92, [0.6655, 0.3148, 0.1855]),
        ("aluminium", 2.699, [0.5685, 0.2778, 0.1704]),
        ("copper", 8.96, [4.862, 1.593, 0.4584]),
    ],
)
def test_attenuation_matches_nist(material, density, nist_cm2_per_g):
    ours = attenuation_per_mm(material, np.array([40, 60, 100])) * 10 / density
    assert ours == pytest.approx(nist_cm2_per_g, rel=0.005)


@pytest.mark.parametrize(
    ("alloy", "density", "cm2_per_g"),
    [
        ("titanium", 4.43, 0.9 * 0.7661 + 0.06 * 0.2778 + 0.04 * 0.8438),
        ("steel", 8.0, 0.635 * 1.205 + 0.18 * 0.9639 + 0.14 * 1.512 + 0.027 * 4.274 + 0.018 * 1.060),
        ("cobalt_chrome", 8.3, 0.66 * 1.314 + 0.28 * 0.9639 + 0.06 * 4.274),
    ],
)
def test_alloys_match_nists_elements_at_60_kev(alloy, density, cm2_per_g):
    assert attenuation_per_mm(alloy, 60) == pytest.approx(density * cm2_per_g / 10, rel=0.005)


def test_water_has_the_default_attenuation_at_the_reference_energy():
    assert attenuation_per_mm("water", reference_kev()) == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("kv", "rqr_mm", "copper_mm", "hardened_mm"), [(70, 2.6, 1.5, 8.4), (100, 4.0, 0.2, 6.9), (120, 5.0, 0.25, 8.4)]
)
def test_copper_hardens_the_iec_beams_as_published(kv, rqr_mm, copper_mm, hardened_mm):
    """RQC 5, RQT 8 and RQT 9 of IEC 61267, with the half-value layers that the calibration laboratory RRPPS lists.

    That list (www.uhb.nhs.uk/rrpps-x-ray-radiation-qualities-n.htm) omits the copper, which is not checked at a source.
    """
    aluminium_mm = brentq(lambda mm: half_value_layer_mm(kv, mm) - rqr_mm, 0, 10)
    assert 2 < aluminium_mm < 4.5
    assert half_value_layer_mm(kv, aluminium_mm, copper_mm) == pytest.approx(hardened_mm, rel=0.03)


@pytest.mark.parametrize("kv", [70, 90, 110, 125])
@pytest.mark.parametrize(("material", "mm"), [("water", 300), ("bone", 40), ("titanium", 20), ("steel", 8)])
def test_a_few_energies_stand_in_for_the_whole_spectrum(kv, material, mm):
    signal = tube_photons(kv, 3, 0.1) * ENERGIES_KEV
    beams = tube_beam(kv, 3, 0.1), Beam(ENERGIES_KEV, signal / signal.sum())
    few, whole = (-np.log(beam.weights @ np.exp(-mm * beam.attenuation_per_mm(material))) for beam in beams)
    assert few == pytest.approx(whole, rel=0.001)


@pytest.mark.parametrize("kv", [70, 90, 110, 125])
@pytest.mark.parametrize("material", ["gold", "tantalum", "amalgam", "zirconia"])
def test_they_do_so_across_the_k_edges_of_metal_and_panel(kv, material):
    signal = tube_photons(kv, 3, 0.1) * panel_response(0.6)
    beams = tube_beam(kv, 3, 0.1, 0.6, (material,)), Beam(ENERGIES_KEV, signal / signal.sum())
    mm = np.array([0.02, 0.1, 0.3, 1])[:, None]
    few, whole = (-np.log(np.exp(-mm * beam.attenuation_per_mm(material)) @ beam.weights) for beam in beams)
    assert few == pytest.approx(whole, rel=0.002)


@pytest.mark.parametrize("kv", [40, 67.6, 68, 81.2, 83.6, 150])
def test_a_beam_that_ends_beside_an_edge_still_sums_to_one(kv):
    beam = tube_beam(kv, 3, 0.1, 0.6, ("gold", "tantalum", "amalgam"))
    assert beam.weights.sum() == pytest.approx(1)
    assert beam.weights.min() > 0
    assert beam.energies_kev.max() < kv


def test_the_panel_absorbs_as_the_elements_of_csi_say():
    cm2_per_g = 0.5116 * xraydb.mu_elam("Cs", 1000 * ENERGIES_KEV) + 0.4884 * xraydb.mu_elam("I", 1000 * ENERGIES_KEV)
    assert panel_response(0.6) == pytest.approx(ENERGIES_KEV * (1 - np.exp(-cm2_per_g * 4.51 * 0.06)), rel=1e-3)
    assert panel_response(1000) == pytest.approx(panel_response(None))


@pytest.mark.parametrize("kv", [70, 90, 110, 125])
@pytest.mark.parametrize(("aluminium_mm", "copper_mm", "layer_error"), [(2.5, 0, 0.08), (3, 0.1, 0.03), (6, 0.5, 0.03)])
def test_the_spectrum_matches_spekpys(kv, aluminium_mm, copper_mm, layer_error):
    theirs = spekpy.Spek(kvp=kv, th=12).filter("Al", aluminium_mm).filter("Cu", copper_mm)
    kev, photons = theirs.get_spectrum()
    ours = tube_photons(kv, aluminium_mm, copper_mm)
    assert ours @ ENERGIES_KEV == pytest.approx(theirs.get_emean(), rel=0.015)
    assert np.interp(kev, ENERGIES_KEV, ours.cumsum()) == pytest.approx(photons.cumsum() / photons.sum(), abs=0.035)
    assert half_value_layer_mm(kv, aluminium_mm, copper_mm) == pytest.approx(theirs.get_hvl1(), rel=layer_error)
    signal = photons * np.interp(kev, ENERGIES_KEV, panel_response(0.6))
    behind_water = Beam(kev, signal / signal.sum()).through_water(200)
    assert tube_beam(kv, aluminium_mm, copper_mm, 0.6).through_water(200) == pytest.approx(behind_water, rel=0.01)


def test_precorrection_makes_water_linear():
    beam, thickness_mm = tube_beam(70), np.linspace(0, 600, 50)
    corrected = beam.precorrect(torch.tensor(beam.through_water(thickness_mm), dtype=torch.float32))
    np.testing.assert_allclose(corrected, 0.02 * thickness_mm, atol=2e-5)
