"""Seeded implants, in and on bone."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from marpipe.core.data import Volume
from marpipe.core.stage import Seed, stage
from marpipe.io.meshes import Mesh
from marpipe.physics.materials import Material, Metal
from marpipe.simulate import fitting
from marpipe.simulate.bone import Bone, NoBoneError
from marpipe.simulate.coplanar import fit_coplanar
from marpipe.simulate.dental import fit_dental
from marpipe.simulate.fitting import Fit
from marpipe.simulate.hip import fit_hip
from marpipe.simulate.implants import Implant, Implants
from marpipe.simulate.mesh_shape import MeshShape
from marpipe.simulate.prosthesis import fit_prosthesis
from marpipe.simulate.shapes import Nail, Plate, Screw, Thread
from marpipe.simulate.spine import fit_pedicle_screws

_METALS: tuple[Metal, ...] = ("titanium", "steel", "cobalt_chrome")
_TRIES = 60
_GOOD_FIT_MM = 1.0
_PATIENCE_MM = 0.15  # each try lowers the standard by this much
_COLLISION_MM = 4.0  # the misfit that a collision counts as


@stage
def place_implants(
    volume: Volume,
    mesh: Mesh | None = None,
    *,
    seed: Seed = 0,
    wires: NonNegativeInt | None = None,
    screws: NonNegativeInt | None = None,
    plates: NonNegativeInt | None = None,
    nails: NonNegativeInt = 0,
    beads: NonNegativeInt = 0,
    prosthesis: bool = False,
    coplanar: NonNegativeInt = 0,
    dental_implants: NonNegativeInt = 0,
    crowns: NonNegativeInt = 0,
    fillings: NonNegativeInt = 0,
    pedicle_screws: NonNegativeInt = 0,
    hip: bool = False,
    vary_threads: bool = False,
    material: Literal["mixed"] | Material = "mixed",
    within_mm: PositiveFloat = 60,
) -> Implants:
    """Place implants in and on the bone near the isocentre.

    - `wires`, `screws`, `plates`, `nails`, `beads`: how many, wholly within the real slices. None draws 1 to 3 wires,
      2 to 5 screws and, four times in five, a plate; or none of them beside coplanar, dental, spine or hip implants.
      Most screws go through the holes of a plate or a nail, where there is one.
    - `prosthesis`: a total knee prosthesis, for a joint at z = 0.
    - `coplanar`: how many screws lie in one slice. Half of the time, two of them diverge from a small plate.
    - `dental_implants`, `crowns`, `fillings`: how many, on a dental arch round the isocentre.
    - `pedicle_screws`: how many pairs, one to a vertebra, with two rods. The spinal canal is at the isocentre.
    - `hip`: a stem, a head and a cup, for a femoral head at the isocentre.
    - `vary_threads`: give `screws` random threads and cannulation, as the other families' screws always have.
    - `mesh`: the user's own implant, from `read_mesh`, which is laid across the bone.
    - `material`: one for all, by name or as a compound. With mixed, each part is of a material that is usual for it.
    - `within_mm`: how far along z from the isocentre an implant may take its hold.
    """
    rng = np.random.default_rng(seed)
    drawn = int(rng.integers(1, 4)), int(rng.integers(2, 6)), int(rng.random() < 0.8)
    dental = dental_implants or crowns or fillings
    if construct := coplanar or dental or pedicle_screws or hip:
        drawn = 0, 0, 0
    wires, screws, plate_count = (d if n is None else n for n, d in zip((wires, screws, plates), drawn, strict=True))
    if not (wires or screws or plate_count or nails or beads or prosthesis or mesh or construct):
        return Implants()
    fixation = _METALS[rng.integers(2)]
    site = _Site(Bone(volume, within_mm, rng), material)

    if prosthesis:
        site.extend((part, "cobalt_chrome") for part in fit_prosthesis(site.bone))
    if hip:
        site.extend(fit_hip(site.bone))
    if pedicle_screws:
        site.extend(fit_pedicle_screws(site.bone, pedicle_screws))
    if dental:
        site.extend(fit_dental(site.bone, dental_implants, crowns, fillings))
    if coplanar:
        site.extend((fit, fixation) for fit in fit_coplanar(site.bone, coplanar))
    if mesh:
        site.add("mesh", fixation, partial(fitting.fit_across, shape=MeshShape(mesh)))
    first_host = len(site.implants)
    for _ in range(nails):
        site.add("nail", fixation, fitting.fit_nail)
    for _ in range(plate_count):
        site.add("plate", fixation, fitting.fit_plate, required=plates is not None)
    hosts = [implant for implant in site.implants[first_host:] if isinstance(implant.shape, Nail | Plate)]
    for index in range(screws):
        host = hosts[index % len(hosts)] if hosts and (index < 2 or rng.random() < 0.6) else None
        if not (host and site.add("screw", fixation, partial(_fit_through, host=host), host=host, required=False)):
            site.add("screw", fixation, fitting.fit_screw)
    for _ in range(wires):
        site.add("wire", "steel", fitting.fit_wire)
    for _ in range(beads):
        site.add("bead", _METALS[rng.integers(3)], fitting.fit_bead)
    return Implants(tuple(_rethreaded(implant, rng) if vary_threads else implant for implant in site.implants))


class _Site:
    """A bone and the implants that it holds so far."""

    def __init__(self, bone: Bone, material: Literal["mixed"] | Material) -> None:
        self.bone, self.material = bone, material
        self.implants: list[Implant] = []

    def implant(self, fit: Fit, usual_metal: Metal) -> Implant:
        return Implant(fit.shape, fit.pose, usual_metal if self.material == "mixed" else self.material)

    def extend(self, parts: Iterable[tuple[Fit, Metal]]) -> None:
        self.implants += [self.implant(*part) for part in parts]

    def add(
        self,
        name: str,
        usual_metal: Metal,
        fit: Callable[[Bone], Fit | None],
        *,
        host: Implant | None = None,
        required: bool = True,
    ) -> bool:
        """Keep the best of some tries, and say whether there was one. Only its `host` may touch it freely."""
        best, least_mm = None, np.inf
        for attempt in range(_TRIES if host is None else _TRIES // 6):
            if (found := fit(self.bone)) is not None:
                implant = self.implant(found, usual_metal)
                if self.bone.holds(implant.corners_mm):
                    collides = any(implant.may_touch(other) for other in self.implants if other is not host)
                    if (misfit_mm := found.misfit_mm + collides * _COLLISION_MM) < least_mm and not (collides and host):
                        best, least_mm = implant, misfit_mm
            if least_mm <= _GOOD_FIT_MM + attempt * _PATIENCE_MM:
                break
        if best is not None:
            self.implants.append(best)
        elif required:
            raise NoBoneError(
                f"No {name} fits the bone in the real slices from z = {self.bone.low_mm:.0f} to "
                f"{self.bone.high_mm:.0f} mm. Use a volume with more bone near the isocentre, or ask for no {name}."
            )
        return best is not None


def _fit_through(bone: Bone, host: Implant) -> Fit | None:
    if isinstance(host.shape, Plate):
        return fitting.fit_plate_screw(bone, host.shape, host.pose)
    assert isinstance(host.shape, Nail)
    return fitting.fit_locking_screw(bone, host.shape, host.pose)


def _rethreaded(implant: Implant, rng: np.random.Generator) -> Implant:
    if not (isinstance(implant.shape, Screw) and implant.shape.thread == Thread()):
        return implant
    return replace(implant, shape=replace(implant.shape, thread=Thread.draw(rng)))
