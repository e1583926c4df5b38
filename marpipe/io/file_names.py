"""Plain names for ITK, which aborts on a path that is not UTF-8 and gives some characters a meaning of its own."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Bytes that are not UTF-8, control characters, a backslash, which ITK turns into a slash, and the % of a pattern.
_UNSAFE = re.compile(r"[\ud800-\udfff\x00-\x1f\\%]")
_MISREAD_IN_A_HEADER = re.compile(r"[\s=:~]|LIST|LOCAL|[^!-~]")


def fits_in_header(name: str) -> bool:
    """Whether a NRRD or MetaImage header can give this as the name of its data file."""
    return not _UNSAFE.search(name) and not _MISREAD_IN_A_HEADER.match(name)


@contextmanager
def plain_path(path: Path, suffix: str, *, with_neighbours: bool = False) -> Iterator[Path]:
    """The path, or a link to it that ends in `suffix`. A header needs its neighbours, among which is its data."""
    path = path.absolute()
    # Given NAME.nii.gz, ITK takes the voxels from NAME.nii if there is one.
    has_namesake = suffix == ".nii.gz" and path.with_suffix("").exists()
    name_will_do = path.name.lower().endswith(suffix) and not _UNSAFE.search(path.name) and not has_namesake
    if name_will_do and not any(map(_UNSAFE.search, path.parent.parts[1:])):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        links = Path(scratch, "links")
        if name_will_do:
            links.symlink_to(path.parent, target_is_directory=True)
            yield links / path.name
            return
        links.mkdir()
        for file in path.parent.iterdir() if with_neighbours else [path]:
            (links / file.name).symlink_to(file)
        yield (links / path.name).rename(links / f"{Path(scratch).name}{suffix}")
