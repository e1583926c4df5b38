"""What each metric means, and how tables show it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Style:
    """How a metric is headed and rounded, which of its values is the best, and which values it can take."""

    heading: str
    decimals: int
    best: Callable[[list[float]], float] | None
    value_range: str = "[0, inf)"
    meaning: str = ""


nearest_one = partial(min, key=lambda value: abs(value - 1))

# In the order of the tables' columns.
DELIVERED = {
    "delivered_rmse": Style(
        "Error HU", 1, min, meaning="Root mean squared difference from the reference, with the metal in the volume."
    ),
    "error_ratio": Style(
        "Error / NMAR",
        2,
        min,
        meaning="In each case, the error near metal over that of NMAR with the true trace, at its better margin.",
    ),
    "delivered_dice": Style(
        "Dice",
        3,
        max,
        "[0, 1]",
        "Overlap of the true metal with what stands above the reference by half of the nearest implant's brightness.",
    ),
    "shown": Style("Shown %", 0, max, "[0, 100]", "The least share of any one implant that is so found."),
    "false_metal": Style(
        "False metal %", 2, min, meaning="Voxels of the body that stand out like metal, over those of the true metal."
    ),
    "detail": Style(
        "Detail",
        2,
        nearest_one,
        "(-inf, inf)",
        "The regression slope of the band from 0.4 to 1.2 mm on the reference's. Smoothing lowers it.",
    ),
}
ERRORS = {
    "rmse": Style(
        "RMSE HU", 1, min, meaning="Root mean squared difference from the reference, before metal is put back."
    ),
    "ssim": Style("SSIM", 3, max, "[-1, 1]", "Structural similarity to the reference, in windows 7 voxels wide."),
    "mae": Style("MAE", 4, min, meaning="Mean absolute error of the projections inside the true trace."),
    "mae_ratio": Style("MAE / linear", 3, min, meaning="The mean MAE over that of the linear fill on the same views."),
    "psnr": Style("PSNR dB", 1, max, "(-inf, inf)", "Peak signal-to-noise ratio of whole views, a mean over views."),
}
QUALITIES = {
    "streak": Style(
        "Streaks HU", 1, min, meaning="The mean of the highest 5% of the errors minus that of the lowest 5%."
    ),
    "noise": Style(
        "Noise HU", 1, None, meaning="Spread of the voxels round their 3 x 3 x 3 means. Fine streaks count."
    ),
    "noise_ratio": Style(
        "Noise / twin", 2, nearest_one, meaning="The noise over the reference's. Below 1 is smoothing."
    ),
    "sharpness": Style(
        "Edge sharpness",
        3,
        nearest_one,
        "(-inf, inf)",
        "The slope across bone edges over the reference's. Blur lowers it.",
    ),
    "bone_dice": Style("Bone Dice", 3, max, "[0, 1]", "Overlap of the bone with the reference's, both by threshold."),
    "metal_dice": Style(
        "Metal Dice", 3, max, "[0, 1]", "Overlap of the metal in the final volume with the true metal."
    ),
}
PUBLISHED = {
    "volume_psnr": Style(
        "Volume PSNR dB", 1, max, "(-inf, inf)", "20 log10 of the data range over the RMSE, before metal is put back."
    ),
    "volume_mae": Style(
        "Volume MAE HU", 1, min, meaning="Mean absolute difference from the reference, before metal is put back."
    ),
}
RANKED = DELIVERED | ERRORS | QUALITIES | PUBLISHED
SECONDS = Style("Seconds", 2, None)
STYLES = RANKED | {
    "recall": Style("Recall %", 2, max, "[0, 100]"),
    "dice": Style("Dice", 3, max, "[0, 1]"),
    "views": Style("Views", 0, None),
    "coverage": Style("Coverage %", 1, None, "[0, 100]"),
    "seconds": SECONDS,
}

REGIONS = {
    "limb": "the body, less the true metal and one voxel round it",
    "near_metal": "the limb near the true metal, by default within 10 mm",
    "soft_tissue": "the limb's fat and muscle, clear of skin and bone",
    "bone_edges": "the steepest voxels of bone edges near metal",
    "bone_near_metal": "the limb's bone within 3 mm of the true metal",
    "field_of_view": "all that was reconstructed, inside the body or not",
    "trace": "the pixels whose rays meet metal",
}


def value_range(metric: str) -> str:
    """The values that a metric can take, or nothing for a metric of another package."""
    return STYLES[metric].value_range if metric in STYLES else ""
