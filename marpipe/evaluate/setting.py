"""What a report says of the way that its run was set up."""

from pydantic import PositiveInt

from marpipe.core.files import PathOrText
from marpipe.core.geometry import Geometry
from marpipe.core.stage import stage

PAPER_PIXELS = 256
PAPER_PIXEL_MM = 1.16
PAPER_STEPS = 1000


@stage
def describe_setting(
    geometry: Geometry, *, ct: PathOrText | None = None, steps: PositiveInt = PAPER_STEPS, every_view: PositiveInt = 1
) -> list[str]:
    """Sentences for the report: whether the anatomy is real, and what is smaller than in the paper.

    ct: the CT, or null for a phantom. Its name is not passed on, since it may identify a patient.
    steps: the number of steps of the paper's sampler.
    every_view: the sampler filled one view in this many.
    """
    pixel_mm = geometry.pixel_mm[1]
    anatomy = "a generated phantom, since no CT was given" if ct is None else "a real CT"
    notes = [
        f"The anatomy is {anatomy}. The scan and the metal are simulated.",
        f"A scan has {geometry.views} views of {geometry.rows} x {geometry.columns} pixels of {pixel_mm:.2f} mm.",
    ]
    if geometry.rows * geometry.columns < PAPER_PIXELS**2:
        notes[-1] += (
            f" The detector was shrunk to save time on a CPU: the paper's has {PAPER_PIXELS} x {PAPER_PIXELS} pixels "
            f"of {PAPER_PIXEL_MM} mm."
        )
    if steps < PAPER_STEPS:
        notes.append(
            f"The paper's sampler, score_pc, was cut to {steps} steps to save time, so it is less accurate here than "
            f"it can be. The paper's {PAPER_STEPS} steps need --set steps={PAPER_STEPS}."
        )
    if every_view > 1:
        notes.append(f"score_pc filled one view in {every_view}. Its ratio is against linear on those same views.")
    return notes
