"""How marpipe's objects show themselves, in a terminal and in a notebook. All text is escaped."""

import base64
import io
import textwrap
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

PICTURE_PIXELS = 220  # along the longer side
_CELL = 'style="text-align: left; vertical-align: top"'


class Picture(NamedTuple):
    """Values with the top row first, and the height and width that they cover."""

    values: np.ndarray
    size_mm: np.ndarray


class Listed:
    """Prints one field a line, and in a notebook as a table. A dataclass that inherits this needs `repr=False`."""

    def _facts(self) -> Mapping[str, object]:
        return vars(self)

    def __repr__(self) -> str:
        facts = {name: text for name, value in self._facts().items() if (text := _text(value))}
        width = max(map(len, facts), default=0) + 4
        lines = [f"  {name}".ljust(width) + textwrap.indent(text, " " * width)[width:] for name, text in facts.items()]
        return "\n".join([type(self).__name__, *map(str.rstrip, lines)])

    def _repr_html_(self) -> str:
        return card(type(self).__name__, self._facts())


def card(title: str, facts: Mapping[str, object], pictures: Mapping[str, Picture] | None = None) -> str:
    """HTML of a title, captioned pictures in one grey window, and facts by name. Empty facts are left out."""
    cells = {name: _html(value) for name, value in facts.items()}
    rows = "".join(
        f"<tr><th {_CELL}>{escape(name)}</th><td {_CELL}>{cell}</td></tr>" for name, cell in cells.items() if cell
    )
    return f"<div><b>{escape(title)}</b>{_gallery(pictures) if pictures else ''}<table>{rows}</table></div>"


def png_uri(image: "Image") -> str:
    """The image as a data URI."""
    image.save(encoded := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def _text(value: object) -> str:
    return "\n".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _html(value: object) -> str:
    return value._repr_html_() if hasattr(value, "_repr_html_") else escape(_text(value)).replace("\n", "<br>")


def _gallery(pictures: Mapping[str, Picture]) -> str:
    from PIL import Image

    values = np.concatenate([picture.values for picture in pictures.values()], axis=None, dtype=np.float32)
    low, high = np.quantile(values, [0.01, 0.99])  # metal would leave all else black
    if low == high:
        low, high = values.min(), max(values.max(), low + 1e-3 * abs(low) + 1e-6)
    pixels_per_mm = PICTURE_PIXELS / max(picture.size_mm.max() for picture in pictures.values())
    figures = []
    for caption, picture in pictures.items():
        height, width = np.ceil(picture.size_mm * pixels_per_mm).astype(int).tolist()
        image = Image.fromarray(np.interp(picture.values, (low, high), (0, 255)).astype(np.uint8))
        uri, words = png_uri(image.resize((width, height))), escape(caption)
        figures.append(f'<div><img src="{uri}" alt="{words}"><br><small>{words}</small></div>')
    window = f"<small>Black is {low:.4g} and white {high:.4g}.</small>"
    return f'<div style="display: flex; flex-wrap: wrap; gap: 8px">{"".join(figures)}</div>{window}'
