"""What a user's type checker sees. mypy checks this file, and reports an ignore that is no longer needed."""

from pathlib import Path
from typing import assert_type

import marpipe as mp


@mp.stage
def own(scan: mp.Projections, *, share: float = 0.5) -> mp.Projections:
    return scan.with_values(share * scan.values)


def calls(scan: mp.Projections, trace: mp.Trace) -> None:
    assert_type(mp.correct(own(scan, share=1), shape=(8, 8, 8), spacing_mm=0.5), mp.Volume)
    assert_type(mp.inpaint_score_samples(scan, trace, seed=1), list[mp.Projections])
    assert_type(mp.run("demo", out="runs/demo").out, Path)
    own(scan, shaer=1)  # type: ignore[call-arg]
    mp.fdk(trace)  # type: ignore[arg-type]
    mp.fdk(scan, filter="han")  # type: ignore[arg-type]


def paths_as_text(scan: mp.Projections) -> None:
    mp.write_volume(mp.read_volume("knee.nii"), "copy.nii")
    mp.write_projections(scan, "scan.npz")
