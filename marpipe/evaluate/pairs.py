"""A simulated cohort as a paired data set, for training or for another program."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

from marpipe.core.data import Volume
from marpipe.core.files import PathOrText, Writes, atomic_path
from marpipe.core.grid import require_same_grid
from marpipe.core.results import Outcome, RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.metrics_file import write_csv
from marpipe.io.images import require_suffix
from marpipe.simulate.scan import Simulation

FORMAT = 1
INDEX = "pairs.csv"


@stage
def export_pair(
    simulation: Simulation,
    corrupted: Volume,
    truth: Volume,
    metal: Volume,
    path: PathOrText,
    anatomy: Volume | None = None,
    *,
    overwrite: bool = False,
) -> Path:
    """Write one case with and without metal into a .npz or MATLAB .mat file, and return the path.

    `scan`, `twin`, `clean` and `trace` run along view, row, column, with the geometry's `vectors` and `water_per_mm`.
    `corrupted` and `truth` are in HU and `metal` is a fraction, along z, y, x, with `spacing_mm` and `center_mm`.
    With `anatomy`, the simulated limb, `real_z_mm` is the span of its real slices: beyond it the limb was extended.

    overwrite: replace an existing file.
    """
    require_suffix(path, (".npz", ".mat"))
    require_same_grid(corrupted.grid, truth.grid, metal.grid)
    arrays: dict[str, Any] = {name: getattr(simulation, name).numpy() for name in ("scan", "twin", "clean", "trace")}
    arrays |= {"vectors": simulation.scan.geometry.vectors, "water_per_mm": simulation.scan.water_per_mm}
    arrays |= {"corrupted": corrupted.numpy(), "truth": truth.numpy(), "metal": metal.numpy()}
    arrays |= {"spacing_mm": truth.spacing_mm, "center_mm": truth.grid.center_mm, "format": FORMAT}
    if anatomy:
        arrays["real_z_mm"] = anatomy.real_z_mm or (-np.inf, np.inf)
    with atomic_path(path, overwrite=overwrite) as scratch:
        if path.suffix == ".npz":
            np.savez(scratch, **arrays)
        else:
            from scipy.io import savemat

            savemat(scratch, arrays)
    return path


@stage
def index_pairs(pairs: list[Outcome[Path]], run: Annotated[RunInfo, Writes(INDEX)], *, overwrite: bool = False) -> Path:
    """Write `pairs.csv` into the run's folder: each case's file and numeric parameters. A failed case has no file.

    overwrite: replace an earlier file.
    """
    # A DICOM folder may be named by a patient's number.
    rows: list[dict[str, str | float]] = [
        {name: value for name, value in pair.parameters.items() if isinstance(value, int | float) and name != "ct"}
        | {"case": pair.case, "file": _within(pair.value, run.out).as_posix()}
        for pair in pairs
    ]
    rows += [{"case": case} for case in run.failures]
    columns = list(dict.fromkeys(["case", "file", *(name for row in rows for name in row)]))
    table = [[row.get(name, "") for name in columns] for row in rows]
    return write_csv(run.out / INDEX, [columns, *table], overwrite)


def _within(file: Path, folder: Path) -> Path:
    file, folder = file.absolute(), folder.absolute()
    return file.relative_to(folder) if file.is_relative_to(folder) else file
