"""The options that say how a scan is stored, which every command on scans shares."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import marpipe
from marpipe.cli.options import shipped
from marpipe.core.errors import MarpipeError, naming

if TYPE_CHECKING:
    from marpipe.core.data import Projections

GEOMETRY_HELP = (
    "YAML; a scanner's .xtekct, .pca or .log; 3x4 matrices or ASTRA vectors as text or NPY; CONRAD's or RTK's file; "
    f"or one of: {', '.join(shipped('geometry'))}."
)


def text(metavar: str, help: str) -> Any:
    """An option that takes a value, which a stage checks."""
    return typer.Option(metavar=metavar, help=help, show_default=False)


PixelMm = Annotated[str | None, text("MM[,MM]", "The pixel's size (row, column), where the geometry lacks it.")]


@dataclass(frozen=True)
class ScanOptions:
    geometry: Annotated[str | None, text("G", GEOMETRY_HELP)] = None
    values: Annotated[str | None, text("counts|line-integrals", "What the images hold, unless the file says.")] = None
    flat: Annotated[Path | None, text("PATH", "Images of the open beam: a file, a folder or a pattern.")] = None
    dark: Annotated[Path | None, text("PATH", "Images with the beam off.")] = None
    air: Annotated[str | None, text("COUNTS|auto", "The open beam's level, where there is no flat field.")] = None
    steady_dose: Annotated[bool, typer.Option("--steady-dose", help="Do not scale each view to its air.")] = False
    pixel_mm: PixelMm = None
    turn_deg: Annotated[int, text("90|180|270", "Turn the images anticlockwise.")] = 0
    flip_rows: Annotated[bool, typer.Option("--flip-rows", help="Then swap their top and bottom.")] = False
    flip_columns: Annotated[bool, typer.Option("--flip-columns", help="Then swap their left and right.")] = False
    bin_pixels: Annotated[int, text("N", "Join N x N pixels.")] = 1
    crop_pixels: Annotated[int, text("N", "Leave out a border of N pixels.")] = 0
    every_view: Annotated[int, text("N", "Use one view in N.")] = 1
    remove_rings: Annotated[bool, typer.Option("--remove-rings", help="Even out the pixels' gains.")] = False
    water_per_mm: Annotated[float | None, text("MU", "The attenuation that is 0 HU. The default is 0.02.")] = None
    dataset: Annotated[str | None, text("NAME", "The stack in an HDF5, NPZ or MATLAB file.")] = None
    sinograms: Annotated[bool, typer.Option("--sinograms", help="The axes are row, view, column.")] = False
    axes: Annotated[str | None, text("012|201|...", "Where a stack has its views, rows and columns.")] = None
    inverted: Annotated[bool, typer.Option("--inverted", help="Stored values fall as the counts rise.")] = False
    raw_shape: Annotated[str | None, text("[VIEWS,]ROWS,COLUMNS", "The shape of raw files.")] = None
    raw_type: Annotated[str | None, text("TYPE", "Their type: uint16, float32, '>u2' for big-endian.")] = None
    raw_header_bytes: Annotated[int, text("N", "What to skip at the start of each.")] = 0

    def inputs(self, path: Path | None) -> list[Path | str | None]:
        return [path, self.geometry, self.flat, self.dark]

    def load(self, path: Path, *, any_orbit: bool = False) -> "Projections":
        """The scan, after saying what was assumed in reading it."""
        from marpipe.core.progress import announce
        from marpipe.io.geometries import find_geometry
        from marpipe.reconstruction.orbit import Orbit

        images = marpipe.read_images(
            path,
            flat=self.flat,
            dark=self.dark,
            dataset=self.dataset,
            raw_shape=numbers(self.raw_shape, "--raw-shape", (2, 3)),
            raw_type=self.raw_type,
            raw_header_bytes=self.raw_header_bytes,
            sinograms=self.sinograms,
            axes=self.axes,  # type: ignore[arg-type]
            inverted=self.inverted,
        )
        turn: Any = self.turn_deg % 360
        images = marpipe.orient_images(images, turn_deg=turn, flip_rows=self.flip_rows, flip_columns=self.flip_columns)
        geometry = find_geometry(images, self.geometry, pixel_mm=numbers(self.pixel_mm, "--pixel-mm", (1, 2)))
        if geometry and not any_orbit:
            with naming(self.geometry or path):
                Orbit(geometry.sources).require_one_field(geometry)  # as FDK would, before the views are read
        names = "values", "air", "steady_dose", "bin_pixels", "crop_pixels", "every_view", "water_per_mm"
        scan = marpipe.make_scan(images, geometry, **{name: getattr(self, name) for name in names})
        scan = marpipe.remove_rings(scan) if self.remove_rings else scan
        for note in scan.notes:
            if not note.startswith("Warning"):  # which the commands repeat at their end
                announce(note)
        return scan


def with_scan_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's `options` argument to Typer as the fields of `ScanOptions`."""
    shared = inspect.signature(ScanOptions).parameters

    @functools.wraps(command)
    def spread(**arguments: Any) -> None:
        options = ScanOptions(**{name: arguments.pop(name) for name in shared})
        command(options=options, **arguments)

    own = inspect.signature(command).parameters
    parameters = [new for name in own for new in (shared.values() if name == "options" else [own[name]])]
    spread.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def numbers(written: str | None, option: str, counts: tuple[int, ...]) -> Any:
    """`1,2,3` as a tuple, and one number as itself."""
    if written is None:
        return None
    try:
        values = tuple(float(part) for part in written.replace("x", ",").split(","))
    except ValueError:
        values = ()
    if len(values) not in counts or not all(value > 0 for value in values):
        wanted = " or ".join(map(str, counts))
        raise MarpipeError(f"{option} takes {wanted} positive numbers with commas between them, not '{written}'.")
    return values if len(values) > 1 else values[0]
