"""Photon transport in a water cylinder, as a reference for the scatter kernels. It shares no code with them."""

import numba
import numpy as np
import pytest
import xraydb

KEV = np.arange(5.0, 151)
MOMENTA = np.linspace(0, 6, 3001)  # sin(angle / 2) / wavelength, per angstrom
ELECTRON_KEV = 511.0
KEV_ANGSTROMS = 12.398
HALF_LENGTH_MM = 250


def water_tables():
    """Attenuation by process, the coherent form factor's integral, and the share of electrons free to recoil."""
    per_mm = np.stack([xraydb.material_mu("H2O", 1000 * KEV, 1, kind) / 10 for kind in ("photo", "coh", "incoh")])
    oxygen, hydrogen = xraydb.f0("O", MOMENTA), xraydb.f0("H", MOMENTA)
    coherent = np.cumsum((oxygen**2 + 2 * hydrogen**2) * MOMENTA)
    free = 1 - (oxygen**2 / 8 + 2 * hydrogen**2) / 10
    return per_mm, coherent, free


@numba.njit
def coherent_cosine(kev, coherent, random):
    """Thomson's law times the squared form factor of independent atoms."""
    most = kev / KEV_ANGSTROMS
    while True:
        momentum = np.interp(random.random() * np.interp(most, MOMENTA, coherent), coherent, MOMENTA)
        cosine = 1 - 2 * (momentum / most) ** 2
        if 2 * random.random() < 1 + cosine**2:
            return cosine


@numba.njit
def compton_cosine(kev, free, random):
    """Klein and Nishina's law, less the small angles at which electrons stay bound."""
    while True:
        cosine = 2 * random.random() - 1
        kept = 1 / (1 + kev / ELECTRON_KEV * (1 - cosine))
        momentum = kev / KEV_ANGSTROMS * np.sqrt((1 - cosine) / 2)
        chance = kept**2 * (kept + 1 / kept - 1 + cosine**2) / 2
        if random.random() < chance * free[min(int(momentum / MOMENTA[1]), len(free) - 1)]:
            return cosine


@numba.njit
def turned(u, v, w, cosine, random):
    sine, azimuth = np.sqrt(max(1 - cosine**2, 0)), 2 * np.pi * random.random()
    first, second, flat = sine * np.cos(azimuth), sine * np.sin(azimuth), np.hypot(u, v)
    return (
        u * cosine + (u * w * first - v * second) / flat,
        v * cosine + (v * w * first + u * second) / flat,
        w * cosine - flat * first,
    )


@numba.njit
def transport(energies, semi_axes, strip_mm, distances, field_mm, bins, tables, response, random):
    """The beam runs along x, through an elliptic cylinder round z with an opaque strip in its plane x = 0."""
    per_mm, coherent, free = tables
    (a, b), (source_mm, gap_mm), (height_mm, width_mm) = semi_axes, distances, field_mm
    image = np.zeros((bins, bins))
    for kev in energies:
        u, v, w = source_mm + gap_mm, width_mm * (random.random() - 0.5), height_mm * (random.random() - 0.5)
        length = np.sqrt(u**2 + v**2 + w**2)
        x, y, z, u, v, w = -source_mm, 0.0, 0.0, u / length, v / length, w / length
        scattered = False
        while kev > KEV[0]:
            square, half = (u / a) ** 2 + (v / b) ** 2, x * u / a**2 + y * v / b**2
            root = np.sqrt(max(half**2 - square * ((x / a) ** 2 + (y / b) ** 2 - 1), 0))
            photo, rayleigh, compton = per_mm[:, int(kev - KEV[0] + 0.5)]
            total = photo + rayleigh + compton
            step = max((-half - root) / square, 0) + random.exponential() / total
            if 0 < -x / u < step and abs(y - x / u * v) < strip_mm / 2:
                break
            if step > (-half + root) / square or abs(z + step * w) > HALF_LENGTH_MM:
                row = (z + (gap_mm - x) / u * w) / height_mm + 0.5
                column = (y + (gap_mm - x) / u * v) / width_mm + 0.5
                if scattered and u > 0 and 0 <= row < 1 and 0 <= column < 1:
                    image[int(row * bins), int(column * bins)] += response[int(kev - KEV[0] + 0.5)]
                break
            x, y, z, scattered = x + step * u, y + step * v, z + step * w, True
            process = total * random.random()
            if process < photo:
                break
            if process < photo + rayleigh:
                cosine = coherent_cosine(kev, coherent, random)
            else:
                cosine = compton_cosine(kev, free, random)
                kev /= 1 + kev / ELECTRON_KEV * (1 - cosine)
            u, v, w = turned(u, v, w, cosine, random)
    return image


@pytest.fixture(scope="session")
def monte_carlo_scatter():
    """A function that gives scatter over the open beam on bins x bins pixels of 0.6 mm of CsI."""
    tables = water_tables()
    response = KEV * -np.expm1(-0.06 * xraydb.material_mu("CsI", 1000 * KEV, 4.51))

    def run(spectrum, semi_axes_mm, gap_mm, field_mm, strip_mm, bins, photons):
        random = np.random.default_rng(0)
        energies = random.choice(spectrum[0], photons, p=spectrum[1])
        semi_axes_mm, distances, field_mm = np.array([semi_axes_mm, (622, gap_mm), field_mm], float)
        image = transport(energies, semi_axes_mm, float(strip_mm), distances, field_mm, bins, tables, response, random)
        return image * bins**2 / np.interp(energies, KEV, response).sum()

    return run
