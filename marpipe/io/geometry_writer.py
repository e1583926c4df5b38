"""A geometry as a file that marpipe and other programs read."""

from pathlib import Path

import numpy as np

from marpipe.core.files import PathOrText, atomic_path
from marpipe.core.geometry import Geometry
from marpipe.core.stage import stage
from marpipe.io.images import require_suffix

GEOMETRY_SUFFIXES = (".yaml", ".yml", ".txt", ".npy")


@stage
def write_geometry(geometry: Geometry, path: PathOrText, *, overwrite: bool = False) -> Path:
    """Write one pose a view: as marpipe's .yaml, or as ASTRA's vectors in .txt or .npy. Returns the path.

    overwrite: replace an existing file.
    """
    require_suffix(path, GEOMETRY_SUFFIXES)
    vectors = (geometry if geometry.to_patient is None else geometry.transformed(geometry.to_patient)).vectors
    legend = "source, detector centre, column step, row step; each x, y, z in mm"
    with atomic_path(path, overwrite=overwrite) as scratch:
        if path.suffix == ".npy":
            np.save(scratch, vectors)
        elif path.suffix == ".txt":
            np.savetxt(scratch, vectors, header=f"{geometry.rows} rows, {geometry.columns} columns; {legend}")
        else:
            poses = "".join(f"  - {view}\n" for view in vectors.tolist())
            scratch.write_text(f"rows: {geometry.rows}\ncolumns: {geometry.columns}\nvectors:  # {legend}\n{poses}")
    return path
