"""Triangle meshes, from STL, OBJ and PLY files."""

from dataclasses import dataclass
from io import BytesIO

import numpy as np
from pydantic import PositiveFloat

from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.stage import stage

_SUFFIXES = (".stl", ".obj", ".ply")
_SMALLEST_MM, _LARGEST_MM = 0.5, 1000


@dataclass(frozen=True, eq=False)
class Mesh:
    """The x, y, z of each triangle's three corners. Neighbouring triangles are wound the same way."""

    triangles_mm: np.ndarray

    def __repr__(self) -> str:
        return f"Mesh({len(self.triangles_mm)} triangles)"


@stage
def read_mesh(path: PathOrText, *, mm_per_unit: PositiveFloat = 1) -> Mesh:
    """Read an implant's surface from an STL, OBJ or PLY file. It need not be watertight.

    `mm_per_unit` is the file's unit of length: 1000 for metres, 25.4 for inches.
    """
    import trimesh

    if path.suffix.lower() not in _SUFFIXES:
        raise MarpipeError(f"{path} is not named as a mesh. Give an STL, OBJ or PLY file.")
    if not path.is_file():
        raise MarpipeError(f"There is no file {path}. Check the path.")
    try:
        stored = BytesIO(path.read_bytes())  # trimesh fails on a name that is not UTF-8
        loaded = trimesh.load_mesh(stored, path.suffix[1:].lower(), process=False, skip_materials=True)
        triangles_mm = loaded.triangles * mm_per_unit
    except Exception as error:  # trimesh's parsers raise whatever a damaged file leads them to
        raise MarpipeError(f"Cannot read {path} as a mesh ({error}). Export it again.") from None
    if not len(triangles_mm):
        raise MarpipeError(f"{path} holds no triangles: it is damaged, or holds only points. Export a surface.")
    if not np.isfinite(triangles_mm).all():
        raise MarpipeError(f"{path} has corners that are NaN or infinite. Repair it, or export it again.")
    if not _SMALLEST_MM <= (size_mm := np.ptp(triangles_mm, axis=(0, 1)).max()) <= _LARGEST_MM:
        raise MarpipeError(
            f"The mesh in {path} is {size_mm:.3g} mm long, which no implant is. "
            "Give the file's unit as mm_per_unit, such as 1000 for metres."
        )
    # Rebuilt from bare triangles, so that texture seams do not keep neighbours apart.
    joined = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles_mm))
    trimesh.repair.fix_winding(joined)
    return Mesh(np.array(joined.triangles))
