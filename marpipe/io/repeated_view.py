"""A last view that repeats the first, which turntables often add to a full turn."""

from collections import deque
from itertools import islice

import numpy as np

from marpipe.core.geometry import Geometry
from marpipe.core.progress import announce
from marpipe.io.stacks.images import Images

_BLOCKS = 32  # along the longer side, which averages the noise away


def with_repeated_view(geometry: Geometry, images: Images) -> Geometry:
    """The geometry with its first pose again, if the images hold one more view and that shows the same as the first."""
    if images.shape != (geometry.views + 1, *geometry.shape[1:]) or geometry.views < 4:
        return geometry
    steps = np.linalg.norm(geometry.sources - np.roll(geometry.sources, 1, axis=0), axis=1)
    if not 0.5 < steps[0] / np.median(steps) < 1.5 or not _ends_as_it_starts(images):
        return geometry
    announce("The last view repeats the first.")
    return geometry.select([*range(geometry.views), 0])


def _ends_as_it_starts(images: Images) -> bool:
    from skimage.measure import block_reduce

    frames, size = iter(images), max(1, max(images.shape[1:]) // _BLOCKS)
    ends = [*islice(frames, 2), *deque(frames, maxlen=2)]
    first, second, last_but_one, last = (block_reduce(frame.astype(float), size, np.mean) for frame in ends)
    one_step = min(np.linalg.norm(second - first), np.linalg.norm(last - last_but_one))
    return bool(np.linalg.norm(last - first) <= 0.7 * one_step)
