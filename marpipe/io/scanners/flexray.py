"""The FleX-ray walnuts (Der Sarkissian et al. 2019), whose vectors describe other images than the published ones."""

from pathlib import Path

import numpy as np

from marpipe.core.progress import announce
from marpipe.io.stacks.images import Images


def is_published_walnut(geometry_file: Path, images: Images) -> bool:
    """Whether these are the collection's own vectors, with views that still have their published names."""
    folder = images.path if images.path.exists() else images.path.parent
    return geometry_file.match("scan_geom_*.geom") and (folder / "scan_000000.tif").is_file()


def as_published(vectors: np.ndarray, images: Images) -> np.ndarray:
    """The poses of the files: their order is the reverse, and each image lies on its side unless it was turned."""
    sources, centers, column_steps, row_steps = np.split(vectors[::-1], 4, axis=1)
    if images.oriented:
        announce("The FleX-ray's views are taken in reverse. They stand upright under --turn-deg 270, and no other.")
        return np.hstack([sources, centers, column_steps, row_steps])
    announce("The FleX-ray's views are taken as published: in reverse, and on their side.")
    return np.hstack([sources, centers, row_steps, -column_steps])
