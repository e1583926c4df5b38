"""The tube's spectrum, and the few energies that stand in for it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch

from marpipe.core.data import WATER_PER_MM
from marpipe.physics.materials import ENERGIES_KEV, Compound, absorption_edges_kev, attenuation_per_mm, reference_kev

CSI_MM = 0.6

_ANODE_MM = 0.008  # the tungsten that photons cross on their way out of the anode
_K_EDGE_KEV = 69.525
_K_LINES = {58.0: 0.288, 59.5: 0.501, 67.0: 0.167, 69.0: 0.044}  # keV: share of the K photons
_K_YIELD = 20  # makes the lines about a tenth of a filtered 120 kV beam
_QUADRATURE_ENERGIES = 8
_ENERGIES_BETWEEN_EDGES = 5
_LOWEST_EDGE_KEV = 25  # next to nothing below it gets through a patient
_TABLE_STEP = 1 / 256
MAX_LINE_INTEGRAL = 64  # exp(-64) is still a normal float32


def tube_photons(kv: float, aluminium_mm: float, copper_mm: float) -> np.ndarray:
    """Each of `ENERGIES_KEV`'s share of the photons: Kramers' law and tungsten's K lines, filtered."""
    photons = np.maximum(kv / ENERGIES_KEV - 1, 0)
    line_photons = _K_YIELD * max(kv / _K_EDGE_KEV - 1, 0) ** 1.65
    photons[np.searchsorted(ENERGIES_KEV, list(_K_LINES))] += line_photons * np.array(list(_K_LINES.values()))
    for material, thickness_mm in {"tungsten": _ANODE_MM, "aluminium": aluminium_mm, "copper": copper_mm}.items():
        photons *= np.exp(-thickness_mm * attenuation_per_mm(material, ENERGIES_KEV))
    return photons / photons.sum()


def panel_response(csi_mm: float | None) -> np.ndarray:
    """The signal of one photon at each of `ENERGIES_KEV`: E (1 - exp(-mu_CsI t)), or E for an ideal panel."""
    if csi_mm is None:
        return ENERGIES_KEV
    return ENERGIES_KEV * -np.expm1(-csi_mm * attenuation_per_mm("caesium_iodide", ENERGIES_KEV))


@dataclass(frozen=True, eq=False)
class Beam:
    """Energies, and each one's share of the signal in air."""

    energies_kev: np.ndarray
    weights: np.ndarray

    def attenuation_per_mm(self, material: str | Compound) -> np.ndarray:
        return attenuation_per_mm(material, self.energies_kev)

    def through_water(self, thickness_mm: np.ndarray | float) -> np.ndarray:
        """The line integral that the detector reads behind water."""
        return -np.log(np.exp(-np.multiply.outer(thickness_mm, self.attenuation_per_mm("water"))) @ self.weights)

    def precorrect(self, line_integrals: torch.Tensor) -> torch.Tensor:
        """Undo water's beam hardening: the thickness of water that reads the same, times 0.02 per mm."""
        starts, slopes = self._precorrection.to(line_integrals.device)
        # Noise gives readings below zero, which follow the first piece's line.
        piece = (line_integrals / _TABLE_STEP).clamp_(0, len(starts) - 1).int().flatten()
        starts, slopes = (table.index_select(0, piece).view_as(line_integrals) for table in (starts, slopes))
        return starts.addcmul_(slopes, line_integrals)

    @cached_property
    def _precorrection(self) -> torch.Tensor:
        """The intercept and slope of each straight piece of the correction."""
        thickness_mm = np.append(0, np.geomspace(0.01, 5000, 2000))
        readings = np.arange(0, MAX_LINE_INTEGRAL, _TABLE_STEP)
        corrected = WATER_PER_MM * np.interp(readings, self.through_water(thickness_mm), thickness_mm)
        slopes = np.diff(corrected) / _TABLE_STEP
        return torch.tensor(np.stack([corrected[:-1] - slopes * readings[:-1], slopes]), dtype=torch.float32)


def monochromatic_beam() -> Beam:
    """One energy, that at which the volume's Hounsfield units hold."""
    return Beam(np.array([reference_kev()]), np.ones(1))


@lru_cache(maxsize=256)
def tube_beam(
    kv: float,
    aluminium_mm: float = 3.0,
    copper_mm: float = 0.1,
    csi_mm: float | None = None,
    materials: tuple[str | Compound, ...] = (),
) -> Beam:
    """The spectrum as the panel weighs it, reduced to a Gaussian quadrature in log energy.

    A quadrature needs a smooth integrand, so each stretch between the K edges of `materials` gets its own. The panel's
    edges need none, as they are in the weight.
    """
    signal = tube_photons(kv, aluminium_mm, copper_mm) * panel_response(csi_mm)
    edges = {edge for material in materials for edge in absorption_edges_kev(material) if _LOWEST_EDGE_KEV < edge < kv}
    stretches = np.digitize(ENERGIES_KEV, sorted(edges))
    count = _ENERGIES_BETWEEN_EDGES if edges else _QUADRATURE_ENERGIES
    parts = [_quadrature(signal / signal.sum() * (stretches == index), count) for index in range(len(edges) + 1)]
    energies_kev, weights = np.concatenate(parts, axis=1)
    return Beam(energies_kev, weights)


def _quadrature(signal: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` energies, and below them their weights."""
    signal, energies_kev = signal[signal > 0], ENERGIES_KEV[signal > 0]
    if len(signal) <= count:
        return np.stack([energies_kev, signal])
    log_kev = np.log(energies_kev / reference_kev())
    # Golub and Welsch: the nodes are the eigenvalues of "times x" among the measure's orthonormal polynomials.
    polynomials, _ = np.linalg.qr(np.sqrt(signal)[:, None] * np.vander(log_kev, count, increasing=True))
    nodes, vectors = np.linalg.eigh(polynomials.T @ (log_kev[:, None] * polynomials))
    return np.stack([reference_kev() * np.exp(nodes), signal.sum() * vectors[0] ** 2])
