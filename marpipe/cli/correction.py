"""The command that corrects a user's own scan or CT."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import marpipe
from marpipe.cli.options import Device, Overwrite, Plugins
from marpipe.cli.scan_options import ScanOptions, text, with_scan_options
from marpipe.cli.scan_outputs import claimed_outputs
from marpipe.cli.scans import SCAN, Calibrate, Filter, Out, Shape, Spacing, Unit, checked_scan, finish, voxel_grid
from marpipe.core.errors import MarpipeError
from marpipe.core.files import user_path

if TYPE_CHECKING:
    from marpipe.core.data import Volume

KeepStudy = Annotated[
    bool, typer.Option("--keep-study", help="With a DICOM --volume, write --out into its study, naming the patient.")
]


@with_scan_options
def correct(
    *,
    scan: Annotated[Path | None, SCAN] = None,
    out: Out,
    volume: Annotated[Path | None, text("CT", "Correct a reconstructed CT, in place of a scan.")] = None,
    series: Annotated[str | None, text("NUMBER", "With --volume, the DICOM series, where there are several.")] = None,
    keep_study: KeepStudy = False,
    metal_hu: Annotated[float | None, text("HU", "With --volume, take what is brighter for metal.")] = None,
    trace: Annotated[Path | None, text("FILE", "Your own trace: images that are 0 outside the metal.")] = None,
    metal_mask: Annotated[
        Path | None, text("VOLUME", "Your own metal, drawn on the CT or on a volume of the scan.")
    ] = None,
    method: Annotated[str, text("NAME", "score (the default), nmar, linear, mbir, or an inpainter's stage.")] = "score",
    plugins: Plugins = None,
    no_metal: Annotated[bool, typer.Option("--no-metal", help="Leave the metal out of the volume.")] = False,
    report: Annotated[Path | None, text("HTML", "The default is NAME.report.html beside the volume.")] = None,
    save_metal: Annotated[Path | None, text("VOLUME", "Also write each voxel's share of metal, 0 to 1.")] = None,
    save_uncorrected: Annotated[Path | None, text("VOLUME", "Also write the volume before correction.")] = None,
    save_trace: Annotated[Path | None, text("FILE", "Also write the metal's trace.")] = None,
    save_projections: Annotated[Path | None, text("FILE", "Also write the corrected line integrals.")] = None,
    options: ScanOptions,
    calibrate: Calibrate = False,
    shape: Shape = None,
    spacing_mm: Spacing = None,
    filter: Filter = "ram-lak",
    unit: Unit = "hu",
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Remove the metal artifacts from a scan, or from a reconstructed CT."""
    from marpipe.core.catalog import find_inpainter
    from marpipe.io.projections import SCAN_SUFFIXES
    from marpipe.io.volumes import require_study
    from marpipe.pipeline.plugins import load_plugins

    report = report or out.absolute().with_name(Path(out.absolute().name.removesuffix(".gz")).stem + ".report.html")
    volumes = out, save_metal, save_uncorrected
    others = (report, (".html",)), (save_trace, SCAN_SUFFIXES), (save_projections, SCAN_SUFFIXES)
    inputs = [volume, trace, metal_mask, *options.inputs(scan)]
    if bool(scan) == bool(volume) or (scan and (metal_hu is not None or series or keep_study)):
        raise MarpipeError(
            "Give either a SCAN, or --volume CT. --metal-hu, --series and --keep-study are for a CT only."
        )
    scan_settings = calibrate, shape, spacing_mm, filter != "ram-lak", method != "score", options != ScanOptions()
    if volume and any((*scan_settings, plugins, trace, save_trace, save_projections)):
        raise MarpipeError(
            "A CT keeps its own voxels and takes none of a scan's options. With --volume, there are --metal-hu, "
            "--metal-mask, --series, --keep-study, --no-metal, --save-metal, --save-uncorrected, --report and --unit."
        )
    if trace and metal_mask:
        raise MarpipeError("Give either --trace or --metal-mask. The trace follows from the mask.")
    load_plugins(plugins or [])
    if method != "mbir":
        find_inpainter(method)  # refuses a wrong name before the scan is read
    grid, measured = voxel_grid(shape, spacing_mm), None

    with claimed_outputs(inputs, volumes, others, overwrite=overwrite), marpipe.use_device(device):
        if scan:
            measured = checked_scan(scan, options, calibrate, method)
            own_trace = marpipe.read_trace(trace, measured) if trace else None
            own_metal = marpipe.read_metal_mask(metal_mask, measured) if metal_mask else None
            steps = marpipe.correction_steps(
                measured, own_trace, own_metal, method=method, with_metal=not no_metal, filter=filter, **grid
            )
        else:
            ct = marpipe.read_volume(volume, series=series, resample=False)
            _require_slices_kept(ct, volumes)
            if keep_study:
                require_study(ct, user_path(out), unit)
            own_metal = marpipe.read_metal_mask(metal_mask, ct) if metal_mask else None
            steps = marpipe.volume_correction_steps(ct, own_metal, metal_hu=metal_hu)
            steps = replace(steps, volume=steps.without_metal) if no_metal else steps
        for note in steps.notes[len(measured.notes) if measured else 0 :]:
            if not note.startswith("Warning"):
                typer.echo(note, err=True)

        description = "Metal-corrected, metal left out" if no_metal else "Metal-corrected"
        marpipe.write_volume(
            steps.volume, out, unit=unit, keep_study=keep_study, description=description, overwrite=overwrite
        )
        marpipe.write_correction_report(steps, measured, report, overwrite=overwrite)
        if save_metal:
            marpipe.write_volume(steps.metal, save_metal, unit="share", overwrite=overwrite)
        if save_uncorrected:
            marpipe.write_volume(steps.uncorrected, save_uncorrected, unit=unit, overwrite=overwrite)
        if save_trace:
            marpipe.write_trace(steps.trace, save_trace, overwrite=overwrite)
        if save_projections:
            marpipe.write_projections(steps.filled, save_projections, overwrite=overwrite)
    written = out, report, save_metal, save_uncorrected, save_trace, save_projections
    finish(", ".join(str(path) for path in written if path), steps.notes)


def _require_slices_kept(ct: "Volume", outputs: Iterable[Path | None]) -> None:
    """Which files below a folder are the series is known only once it is read."""
    from marpipe.io.footprint import require_inputs_kept

    images = ct.source.slices.images if ct.source and ct.source.slices else ()
    require_inputs_kept((image.path for image in images), [user_path(path) for path in outputs if path])
