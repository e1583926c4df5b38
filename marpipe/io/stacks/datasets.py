"""Which of a file's named arrays holds the views, and which its flat and dark fields."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from marpipe.core.errors import MarpipeError, suggest
from marpipe.io.stacks.images import Images

Shapes = dict[str, tuple[int, ...]]

FLAT_NAMES, DARK_NAMES = ("data_white", "flat", "flats"), ("data_dark", "dark", "darks")


def choose_dataset(shapes: Shapes, asked: str | None, path: Path) -> str:
    """The array that was asked for, else the only stack, else the only image. Flat and dark fields come last."""
    if asked is not None:
        if asked not in shapes:
            raise MarpipeError(f"{path} holds no dataset '{asked}'. {suggest(asked, shapes)}")
        return asked
    images = [name for name in shapes if len(shapes[name]) > 1]
    images = [name for name in images if base_name(name) not in FLAT_NAMES + DARK_NAMES] or images
    stacks = [name for name in images if len(shapes[name]) > 2] or images
    if not stacks:
        raise MarpipeError(f"{path} holds no images. If it links to other files, keep those beside it.")
    if len(stacks) > 1:
        raise MarpipeError(f"{path} holds several stacks ({', '.join(stacks)}). Name one with --dataset (dataset).")
    return stacks[0]


def with_named_fields(chosen: str, shapes: Shapes, open_dataset: Callable[[str], Images]) -> Images:
    """The chosen array with the fields beside it. A file with flat fields thereby says that it holds counts."""
    beside = [name for name in shapes if name != chosen and PurePosixPath(name).parent == PurePosixPath(chosen).parent]
    flat, dark = (
        next((open_dataset(name) for name in beside if base_name(name) in wanted), None)
        for wanted in (FLAT_NAMES, DARK_NAMES)
    )
    return replace(open_dataset(chosen), flat=flat, dark=dark, values="counts" if flat else None)


def base_name(name: str) -> str:
    """An array's name without its groups."""
    return PurePosixPath(name).name.lower()
