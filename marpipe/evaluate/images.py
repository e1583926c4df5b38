"""Pictures and colour bars that live inside an HTML page."""

import numpy as np

from marpipe.core.display import png_uri
from marpipe.evaluate.figures import Scale

LEVELS = 255  # the palette's last colour is for marked pixels


def image_uri(pixels: np.ndarray, scale: Scale) -> str:
    """The picture as a PNG in a data URI."""
    from PIL import Image, ImageColor

    levels = np.clip((pixels - scale.low) / (scale.high - scale.low), 0, 1) * (LEVELS - 1)
    image = Image.fromarray(np.nan_to_num(levels.round(), nan=LEVELS).astype(np.uint8))
    image.putpalette(colors(scale.colormap, LEVELS).tobytes() + bytes(ImageColor.getrgb(scale.marked_color)))
    return png_uri(image)


def gradient(scale: Scale) -> str:
    """The colour bar, as a CSS background."""
    stops = ", ".join("#" + color.tobytes().hex() for color in colors(scale.colormap, 11))
    return f"linear-gradient(to right, {stops})"


def colors(colormap: str, count: int) -> np.ndarray:
    """Red, green and blue bytes along one of Matplotlib's colour maps."""
    from matplotlib import colormaps

    return colormaps[colormap](np.linspace(0, 1, count), bytes=True)[:, :3]
