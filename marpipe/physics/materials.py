"""What things are made of, and how much they attenuate, from the Elam tables in xraydb."""

from functools import cache
from typing import Literal

import numpy as np

from marpipe.core.data import WATER_PER_MM

Metal = Literal["titanium", "steel", "cobalt_chrome"]

ENERGIES_KEV = np.arange(10.0, 150.5, 0.5)

# Density in g/cm^3, and each element's share of the mass.
_COMPOSITIONS = {
    "water": (1.0, {"H": 0.1119, "O": 0.8881}),
    "bone": (1.92, {"H": 0.034, "C": 0.155, "N": 0.042, "O": 0.435, "Na": 0.001, "Mg": 0.002, "P": 0.103, "S": 0.003,
                    "Ca": 0.225}),
    "titanium": (4.43, {"Ti": 0.9, "Al": 0.06, "V": 0.04}),
    "steel": (8.0, {"Fe": 0.635, "Cr": 0.18, "Ni": 0.14, "Mo": 0.027, "Mn": 0.018}),
    "cobalt_chrome": (8.3, {"Co": 0.66, "Cr": 0.28, "Mo": 0.06}),
    "aluminium": (2.699, {"Al": 1.0}),
    "copper": (8.96, {"Cu": 1.0}),
    "tungsten": (19.3, {"W": 1.0}),
}  # fmt: skip


def attenuation_per_mm(material: str, energies_kev: np.ndarray | float) -> np.ndarray:
    """The linear attenuation coefficient, coherent scattering included."""
    return np.exp(np.interp(np.log(energies_kev), np.log(ENERGIES_KEV), _log_attenuation(material)))


@cache
def reference_kev() -> float:
    """The energy at which Hounsfield units hold: where water attenuates by marpipe's default 0.02 per mm."""
    return float(np.exp(np.interp(-np.log(WATER_PER_MM), -_log_attenuation("water"), np.log(ENERGIES_KEV))))


@cache
def relative_to_water(material: str) -> float:
    """A material's attenuation over water's, at the reference energy."""
    return float(attenuation_per_mm(material, reference_kev())) / WATER_PER_MM


@cache
def _log_attenuation(material: str) -> np.ndarray:
    import xraydb

    density, shares = _COMPOSITIONS[material]
    cm2_per_g = sum(share * xraydb.mu_elam(element, 1000 * ENERGIES_KEV) for element, share in shares.items())
    return np.log(density * cm2_per_g / 10)
