"""Line integrals from another program, which keep the faults of the counts that they were made from."""

import numpy as np

from marpipe.io.stacks.images import Images
from marpipe.preprocess.contradictions import LARGEST_INTEGRAL, require_line_integrals
from marpipe.preprocess.detector import AxisImage, Repair
from marpipe.preprocess.exposure import Exposure, thumbnail
from marpipe.preprocess.lit_part import LitPart
from marpipe.preprocess.survey import Survey


class LineIntegrals:
    """What `Counts` is for counts."""

    def __init__(self, images: Images, survey: Survey, axis: AxisImage, crop: tuple[int, int]) -> None:
        require_line_integrals(survey.sample, images.path)
        self._path, self._axis, self._thumbnails = images.path, axis, list[np.ndarray]()
        self.part = LitPart(_share(survey.sample), [_share(survey.mean)], axis, *crop)
        self._repair = Repair(self.part.shadow.corners[self.part.window])

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        frame = frame.copy()
        self._repair(frame)
        self._thumbnails.append(_share(thumbnail(self._axis.upright(frame))))
        return self.part.binned(frame)

    def finish(self, steady_dose: bool) -> tuple[np.ndarray, list[str]]:
        clipped = np.zeros(len(self._thumbnails), bool)
        exposure = Exposure(np.array(self._thumbnails), self.part.far_sides, clipped, self._path, flat=True, given=True)
        doses, scaled = exposure.departures(steady_dose)
        return doses, ["The values were taken as line integrals.", *scaled]


def _share(integrals: np.ndarray) -> np.ndarray:
    return np.exp(-integrals.astype(float).clip(-LARGEST_INTEGRAL, LARGEST_INTEGRAL))
