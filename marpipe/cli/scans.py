"""The commands that look at a user's own scan as it is."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import marpipe
from marpipe.cli.options import Device, Overwrite
from marpipe.cli.scan_options import GEOMETRY_HELP, PixelMm, ScanOptions, numbers, text, with_scan_options
from marpipe.cli.scan_outputs import claimed_outputs
from marpipe.core.errors import MarpipeError
from marpipe.core.files import user_path

if TYPE_CHECKING:
    from marpipe.core.data import Projections

SCAN = typer.Argument(help="A folder of images, a pattern in quotes, or one file of all views.", show_default=False)
Out = Annotated[Path, text("VOLUME", "A .nii, .nii.gz, .nrrd, .mha or .tif file, or a folder for DICOM.")]
Shape = Annotated[str | None, text("Z,Y,X", "The count of voxels. The default covers the field of view.")]
Spacing = Annotated[str | None, text("MM[,MM,MM]", "The voxel's size. The default is a pixel's at the isocentre.")]
Filter = Annotated[Literal["ram-lak", "shepp-logan", "cosine", "hann"], typer.Option(help="From sharp to smooth.")]
Unit = Annotated[Literal["hu", "per-mm"], typer.Option(help="Hounsfield units, or attenuation per mm.")]
Calibrate = Annotated[bool, typer.Option("--calibrate", help="Fit the axis and the direction of rotation to the data.")]


@with_scan_options
def reconstruct(
    scan: Annotated[Path, SCAN],
    out: Out,
    options: ScanOptions,
    method: Annotated[Literal["fdk", "mbir"], typer.Option(help="mbir is iterative, and takes any orbit.")] = "fdk",
    trace: Annotated[Path | None, text("FILE", "With mbir, rays to leave out: images that are 0 elsewhere.")] = None,
    calibrate: Calibrate = False,
    shape: Shape = None,
    spacing_mm: Spacing = None,
    filter: Filter = "ram-lak",
    unit: Unit = "hu",
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct a scan by FDK or iteratively, with no correction."""
    if method == "mbir" and filter != "ram-lak":
        raise MarpipeError("--filter is FDK's, and mbir has none. Leave it out.")
    if method == "fdk" and trace:
        raise MarpipeError("FDK cannot leave out the rays of a --trace. Add --method mbir, or use marpipe correct.")
    grid = voxel_grid(shape, spacing_mm)
    with claimed_outputs([trace, *options.inputs(scan)], [out], overwrite=overwrite), marpipe.use_device(device):
        measured = checked_scan(scan, options, calibrate, method)
        if method == "mbir":
            volume = marpipe.mbir(measured, marpipe.read_trace(trace, measured) if trace else None, **grid)
        else:
            volume = marpipe.fdk(measured, filter=filter, **grid)
        marpipe.write_volume(volume, out, unit=unit, overwrite=overwrite)
    finish(f"{out}: {volume.grid}", measured.notes)


@with_scan_options
def calibrate(
    scan: Annotated[Path, SCAN],
    options: ScanOptions,
    out: Annotated[Path | None, text("FILE", "Write the fitted geometry, as .yaml, .txt or .npy.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Estimate a scan's axis and its direction of rotation."""
    from marpipe.io.geometry_writer import GEOMETRY_SUFFIXES

    with claimed_outputs(options.inputs(scan), [], [(out, GEOMETRY_SUFFIXES)], overwrite=overwrite):
        fitted = marpipe.check_geometry(options.load(scan), fix=True)
        if fitted.notes[-1].endswith("Nothing was fitted."):
            raise MarpipeError("No geometry fits this scan, so none is printed or written.")
        _print(marpipe.describe_geometry(fitted.geometry))
        if out:
            typer.echo(f"Wrote {marpipe.write_geometry(fitted.geometry, out, overwrite=overwrite)}")


def geometry(
    source: Annotated[str, typer.Argument(metavar="G", help=GEOMETRY_HELP)],
    rows: Annotated[int | None, text("N", "The detector's rows, where the file lacks them.")] = None,
    columns: Annotated[int | None, text("N", "Its columns.")] = None,
    pixel_mm: PixelMm = None,
    out: Annotated[Path | None, text("PICTURE", "Also draw it as .png, .svg or .pdf.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print and draw a geometry's orbit, arc and field of view."""
    from marpipe.io.footprint import files_read, require_inputs_kept
    from marpipe.preprocess.geometry_summary import sketch_geometry

    require_inputs_kept(files_read([user_path(source)]), [user_path(out)] if out else [])
    scanner = marpipe.read_geometry(
        source, rows=rows, columns=columns, pixel_mm=numbers(pixel_mm, "--pixel-mm", (1, 2))
    )
    _print(marpipe.describe_geometry(scanner))
    typer.echo(f"\n{sketch_geometry(scanner)}")
    if out:
        typer.echo(f"Wrote {marpipe.draw_geometry(scanner, out, overwrite=overwrite)}")


def checked_scan(scan: Path, options: ScanOptions, calibrate: bool, method: str = "fdk") -> "Projections":
    """A scanner's own file often lacks the axis's place, so there it is fitted unasked."""
    from marpipe.io.scanners.find import uses_scanner_file

    unasked = not calibrate and uses_scanner_file(scan, options.geometry)
    loaded = options.load(scan, any_orbit=method == "mbir")
    return marpipe.check_geometry(loaded, fix="if-possible" if unasked else calibrate)


def voxel_grid(shape: str | None, spacing_mm: str | None) -> dict[str, Any]:
    """`--shape` and `--spacing-mm` as a stage's settings."""
    return {"shape": numbers(shape, "--shape", (3,)), "spacing_mm": numbers(spacing_mm, "--spacing-mm", (1, 3))}


def finish(written: str, notes: tuple[str, ...]) -> None:
    """Warnings come last, where progress cannot scroll them away."""
    typer.echo(f"Wrote {typer.format_filename(written)}")
    for note in notes:
        if note.startswith("Warning"):
            typer.echo(note, err=True)


def _print(lines: dict[str, str]) -> None:
    for heading, words in lines.items():
        typer.echo(f"{heading:15}{words}")
