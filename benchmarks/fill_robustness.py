"""`inpaint_score` on scans unlike the paper's, and whether its uncertainty holds.

python benchmarks/fill_robustness.py CT [CT ...]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import marpipe as mp
from marpipe.models.conditional import NORMAL_95TH_PERCENTILE

SCANNER = {"source_to_isocenter_mm": 622, "source_to_detector_mm": 1164, "rows": 256, "columns": 256, "pixel_mm": 1.16}


def scanner(**changes: float) -> mp.Geometry:
    return mp.Geometry.circular(**{"views": 60} | SCANNER | changes)


def with_other_leg(knee: mp.Volume) -> mp.Volume:
    hu = torch.cat([knee.hu, knee.hu.flip(2)], dim=2)
    return mp.Volume(hu, knee.spacing_mm, center_mm=(0, 0, knee.grid.size_mm[2] / 2), real_z_mm=knee.real_z_mm)


def conditions(knee: mp.Volume, seed: int, only: list[str] | None) -> Iterator[tuple[str, mp.Projections, mp.Trace]]:
    """Noise-free scans, each differing from the paper's in one way, with traces over real slices only."""
    implants = mp.place_implants_covering(knee, scanner(), seed=seed)
    prosthesis = mp.place_implants(knee, seed=seed, wires=0, screws=0, plates=0, prosthesis=True)
    for name, limb, metal, geometry, gain in [
        ("as in the paper", knee, implants, scanner(), 1),
        ("prosthesis", knee, prosthesis, scanner(), 1),
        ("0.6 mm pixels", knee, implants, scanner(pixel_mm=0.6, rows=496, columns=496), 1),
        ("0.3 mm pixels", knee, implants, scanner(pixel_mm=0.3, rows=1024, columns=1024), 1),
        ("source at 450 mm", knee, implants, scanner(source_to_isocenter_mm=450, source_to_detector_mm=900), 1),
        ("200 degree arc", knee, implants, scanner(arc_deg=200), 1),
        ("detector turned 30 degrees", knee, implants, scanner().rolled(30), 1),
        ("both legs", with_other_leg(knee), implants, scanner(), 1),
        ("intensities x 0.7", knee, implants, scanner(), 0.7),
        ("intensities x 1.4", knee, implants, scanner(), 1.4),
    ]:
        if only and name.split()[0] not in only:
            continue
        scan = mp.project(limb, geometry)
        trace = mp.restrict_trace(mp.metal_trace(metal, geometry), mp.real_rays(knee, geometry))
        yield name, scan.with_values(gain * scan.values), trace


def calibration(errors: torch.Tensor, deviations: torch.Tensor) -> str:
    """The 90% interval's coverage in each fifth of the pixels, ranked by deviation, and the top fifth's error ratio."""
    fifths = deviations.argsort().tensor_split(5)
    covered = errors.abs() <= NORMAL_95TH_PERCENTILE * deviations
    ratio = errors[fifths[-1]].abs().mean() / errors[fifths[0]].abs().mean()
    return " | ".join(f"{covered[fifth].float().mean():.1%}" for fifth in fifths) + f" | {ratio:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cts", nargs="+", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--only", nargs="+", help="the conditions to run, by their first word")
    parser.add_argument("--samples", type=int, default=32, help="0 leaves the draws out, as a CPU needs")
    options = parser.parse_args()
    maes: dict[str, list[list[float]]] = {}
    spreads: dict[str, list[torch.Tensor]] = {}
    for seed, ct in enumerate(options.cts):
        for name, scan, trace in conditions(mp.load_knee(ct=ct), seed, options.only):
            score = mp.inpaint_score(scan, trace, self_check=False, weights=options.weights)
            fills = mp.inpaint_linear(scan, trace), mp.inpaint_biharmonic(scan, trace), score
            truth = scan.values[trace.mask]
            maes.setdefault(name, []).append([float((f.values[trace.mask] - truth).abs().mean()) for f in fills])
            if name in ("as in the paper", "prosthesis"):
                sources = {"`uncertainty`": (score.values[trace.mask], score.uncertainty[trace.mask])}
                if options.samples:
                    draws = mp.inpaint_score_samples(scan, trace, samples=options.samples, weights=options.weights)
                    drawn = torch.stack([draw.values[trace.mask] for draw in draws])
                    sources[f"{options.samples} draws"] = drawn.mean(0), drawn.std(0)
                for source, (center, deviation) in sources.items():
                    spreads.setdefault(f"{name}, {source}", []).append(torch.stack([center - truth, deviation]))
    print("| MAE x 1000 | linear | biharmonic | score | score / linear | score / biharmonic |\n" + "|---" * 6 + "|")
    for name, rows in maes.items():
        linear, biharmonic, score = 1000 * np.mean(rows, axis=0)
        ratios = f"{score / linear:.3f} | {score / biharmonic:.2f}"
        print(f"| {name} | {linear:.1f} | {biharmonic:.1f} | {score:.1f} | {ratios} |")
    print(
        "\n| 90% interval covers | lowest fifth | 2 | 3 | 4 | highest | error, highest / lowest |\n" + "|---" * 7 + "|"
    )
    for name, parts in spreads.items():
        print(f"| {name} | {calibration(*torch.cat(parts, dim=1))} |")


if __name__ == "__main__":
    main()
