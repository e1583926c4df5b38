from typing import get_args

import numpy as np
import pytest
import xraydb
import yaml
from pydantic import TypeAdapter, ValidationError

import marpipe as mp
from marpipe.physics.materials import Material, MaterialName, absorption_edges_kev, attenuation_per_mm

KEV = np.array([30.0, 60, 100])


@pytest.mark.parametrize("formula", ["H2O", "Al2O3", "Ca10(PO4)6(OH)2", "Pt0.9Ir0.1"])
def test_a_compound_attenuates_as_its_formula_says(formula):
    expected = xraydb.material_mu(formula, 1000 * KEV, density=4) / 10
    assert attenuation_per_mm(mp.Compound(formula, 4), KEV) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", get_args(MaterialName))
def test_every_name_has_a_table(name):
    assert (attenuation_per_mm(name, KEV) > 0.01).all()


@pytest.mark.parametrize(
    ("material", "k_edges_kev"),
    [("gold", [80.7]), ("tantalum", [67.4]), ("amalgam", [25.5, 29.2, 83.1]), ("caesium_iodide", [33.2, 36.0])],
)
def test_k_edges_are_found(material, k_edges_kev):
    assert [kev for kev in absorption_edges_kev(material) if kev > 25] == pytest.approx(k_edges_kev, abs=0.51)


def test_yaml_gives_a_name_or_a_compound():
    names = TypeAdapter(list[Material]).validate_python(yaml.safe_load("[gold, {formula: ZrO2, density_g_cm3: 6}]"))
    assert set(names) == {"gold", mp.Compound("ZrO2", 6.0)}
    with pytest.raises(ValidationError, match="colour"):
        TypeAdapter(Material).validate_python({"formula": "Au", "density_g_cm3": 19, "colour": "yellow"})


@pytest.mark.parametrize("formula", ["", "zro2", "gold", "Xx", "H0", "(Fe", "Fe-1", "Es", None])
def test_a_bad_formula_is_named(formula):
    with pytest.raises(mp.MarpipeError, match=r"is not a chemical formula.*ZrO2"):
        mp.Compound(formula, 5)


@pytest.mark.parametrize("density", [0, -1, 8000, float("nan"), "8"])
def test_a_bad_density_is_named(density):
    with pytest.raises(mp.MarpipeError, match="density_g_cm3"):
        mp.Compound("Fe", density)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(mp.MarpipeError, match="Did you mean 'tantalum'"):
        attenuation_per_mm("tantalium", 60)
