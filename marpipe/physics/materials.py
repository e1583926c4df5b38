"""What things are made of, and how much they attenuate, from the Elam tables in xraydb."""

import math
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Literal

import numpy as np
from pydantic import ConfigDict

from marpipe.core.data import WATER_PER_MM
from marpipe.core.errors import MarpipeError, suggest

Metal = Literal["titanium", "steel", "cobalt_chrome", "amalgam", "gold", "tantalum", "zirconia"]
MaterialName = Literal[Metal, "enamel", "pmma", "water", "bone", "aluminium", "copper", "tungsten", "caesium_iodide"]

ENERGIES_KEV = np.arange(10.0, 150.5, 0.5)

_HEAVIEST_ELEMENT = 98  # where the Elam tables end
_MAX_DENSITY_G_CM3 = 25  # osmium has 22.6

# Density in g/cm^3, and each element's share of the mass or a chemical formula.
_COMPOSITIONS: dict[str, tuple[float, dict[str, float] | str]] = {
    "water": (1.0, {"H": 0.1119, "O": 0.8881}),
    "bone": (1.92, {"H": 0.034, "C": 0.155, "N": 0.042, "O": 0.435, "Na": 0.001, "Mg": 0.002, "P": 0.103, "S": 0.003,
                    "Ca": 0.225}),
    "enamel": (2.9, "Ca10(PO4)6(OH)2(H2O)2"),  # hydroxyapatite with 3.5% of water
    "pmma": (1.19, "C5H8O2"),
    "titanium": (4.43, {"Ti": 0.9, "Al": 0.06, "V": 0.04}),
    "steel": (8.0, {"Fe": 0.635, "Cr": 0.18, "Ni": 0.14, "Mo": 0.027, "Mn": 0.018}),
    "cobalt_chrome": (8.3, {"Co": 0.66, "Cr": 0.28, "Mo": 0.06}),
    "amalgam": (11.6, {"Hg": 0.47, "Ag": 0.3, "Sn": 0.14, "Cu": 0.09}),
    "gold": (19.3, "Au"),
    "tantalum": (16.65, "Ta"),
    "zirconia": (6.05, "(ZrO2)97(Y2O3)3"),
    "aluminium": (2.699, "Al"),
    "copper": (8.96, "Cu"),
    "tungsten": (19.3, "W"),
    "caesium_iodide": (4.51, "CsI"),
}  # fmt: skip


@dataclass(frozen=True)
class Compound:
    """A material by its chemical formula and density, as `Compound("Al2O3", 3.95)`.

    The formula counts atoms, and may hold brackets and fractions: `Ca10(PO4)6(OH)2`, `Pt0.9Ir0.1`.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    formula: str
    density_g_cm3: float

    def __post_init__(self) -> None:
        if not isinstance(self.density_g_cm3, Real) or not 0 < float(self.density_g_cm3) <= _MAX_DENSITY_G_CM3:
            raise MarpipeError(
                f"density_g_cm3 must be above 0 and at most {_MAX_DENSITY_G_CM3}, not {self.density_g_cm3!r}. "
                "Water has 1 and steel 8."
            )
        _mass_shares(self.formula)

    def __str__(self) -> str:
        return f"{self.formula} ({self.density_g_cm3:g} g/cm3)"


Material = MaterialName | Compound


def attenuation_per_mm(material: str | Compound, energies_kev: np.ndarray | float) -> np.ndarray:
    """The linear attenuation coefficient, coherent scattering included."""
    return np.exp(np.interp(np.log(energies_kev), np.log(ENERGIES_KEV), _log_attenuation(material)))


def absorption_edges_kev(material: str | Compound) -> list[float]:
    """The first of `ENERGIES_KEV` above each edge, where the attenuation jumps up."""
    return ENERGIES_KEV[1:][np.diff(_log_attenuation(material)) > 0].tolist()


@cache
def reference_kev() -> float:
    """The energy at which Hounsfield units hold: where water attenuates by marpipe's default 0.02 per mm."""
    return float(np.exp(np.interp(-np.log(WATER_PER_MM), -_log_attenuation("water"), np.log(ENERGIES_KEV))))


@cache
def relative_to_water(material: str | Compound) -> float:
    """A material's attenuation over water's, at the reference energy."""
    return float(attenuation_per_mm(material, reference_kev())) / WATER_PER_MM


@cache
def _log_attenuation(material: str | Compound) -> np.ndarray:
    density, composition = _composition(material)
    shares = _mass_shares(composition) if isinstance(composition, str) else composition
    cm2_per_g = sum(share * _element_cm2_per_g(element) for element, share in shares.items())
    return np.log(density * cm2_per_g / 10)


def _composition(material: str | Compound) -> tuple[float, dict[str, float] | str]:
    if isinstance(material, Compound):
        return material.density_g_cm3, material.formula
    if material not in _COMPOSITIONS:
        raise MarpipeError(
            f"There is no material '{material}'. {suggest(str(material), _COMPOSITIONS)} "
            "Give any other as Compound(formula, density_g_cm3)."
        )
    return _COMPOSITIONS[material]


@cache
def _element_cm2_per_g(element: str) -> np.ndarray:
    import xraydb

    return xraydb.mu_elam(element, 1000 * ENERGIES_KEV)


def _mass_shares(formula: str) -> dict[str, float]:
    import xraydb

    mistake = MarpipeError(
        f"{formula!r} is not a chemical formula. Write elements from H to Cf with their capitals and their "
        "numbers of atoms, as in ZrO2, Ca10(PO4)6(OH)2 or Pt0.9Ir0.1."
    )
    if not isinstance(formula, str):
        raise mistake
    try:
        atoms = xraydb.chemparse(formula)
        masses = {element: count * xraydb.atomic_mass(element) for element, count in atoms.items()}
    except ValueError:
        raise mistake from None
    total = sum(masses.values())
    if not 0 < total < math.inf or max(map(xraydb.atomic_number, masses)) > _HEAVIEST_ELEMENT:
        raise mistake
    return {element: mass / total for element, mass in masses.items()}
