"""A first pass over all the views, which gathers what the checks of a scan need."""

from collections.abc import Iterator
from itertools import compress, islice

import numpy as np

from marpipe.core.progress import track
from marpipe.io.stacks.images import Images

SAMPLE_SIDE = 48


class Survey:
    """Each pixel's `mean`, `highest` value and count of `repeats` from one view to the next, and a `sample`.

    The sample is a lattice of pixels in every view, edges included. Views that fit `store` are kept there, which saves
    decoding them again.
    """

    def __init__(self, images: Images, every_view: int, store: np.ndarray) -> None:
        self._images, self._every_view, self.views = images, every_view, len(store)
        shape = images.shape[1:]
        self._store = store if store.shape[1:] == shape else None
        self.lattice = np.ix_(*(np.linspace(0, count - 1, min(count, SAMPLE_SIDE), dtype=int) for count in shape))
        self.mean, self.highest = np.zeros(shape, np.float32), np.full(shape, -np.inf, np.float32)
        self.repeats = np.zeros(shape, np.min_scalar_type(self.views))
        samples, previous = [], None
        for view, stored in enumerate(track(self._read(), "Reading views", self.views)):
            frame = np.empty(shape, np.float32) if self._store is None else self._store[view]
            frame[:] = stored
            self.mean += frame
            np.maximum(self.highest, frame, out=self.highest)
            if previous is not None:
                self.repeats += frame == previous
            samples.append(frame[self.lattice])
            previous = frame
        self.mean /= self.views
        self.sample = np.array(samples)

    def frames(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        """The views that the mask chooses, once more."""
        frames = self._read() if self._store is None else self._store
        return (np.asarray(frame, np.float32) for frame in compress(frames, chosen))

    def _read(self) -> Iterator[np.ndarray]:
        return islice(self._images, 0, None, self._every_view)
