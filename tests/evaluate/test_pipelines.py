import csv

import numpy as np
import pytest
import yaml

import marpipe as mp
from marpipe.core.files import shipped_folder
from marpipe.evaluate.saved_report import SavedReport


def test_the_demo_removes_streaks(tmp_path):
    small = {"views": 61, "rows": 24, "columns": 96, "pixel_mm": 3.1, "anatomy_mm": 1.5}
    variants = ["uncorrected", "linear", "biharmonic", "mbir"]
    result = mp.run("demo", tmp_path, parameters=small, variants=variants)
    with (result.out / "metrics.csv").open(encoding="utf-8") as file:
        figures = {(row["variant"], row["region"], row["metric"]): float(row["value"]) for row in csv.DictReader(file)}
    assert figures["biharmonic", "limb", "rmse"] < 0.6 * figures["uncorrected", "limb", "rmse"]
    assert figures["biharmonic", "trace", "mae_ratio"] < figures["linear", "trace", "mae_ratio"] == 1
    assert figures["biharmonic", "filled", "seconds"] > 0
    assert figures["biharmonic", "soft_tissue", "streak"] < 0.6 * figures["uncorrected", "soft_tissue", "streak"]
    ratios = {name: figures[name, "near_metal", "error_ratio"] for name in variants}
    assert ratios["mbir"] < ratios["linear"]
    assert [row[0].text for row in result.summary["ranking"][0].rows] == sorted(ratios, key=ratios.get)
    page = (result.out / "report.html").read_text(encoding="utf-8")
    assert "phantom" in page and 'id="viewer"' in page
    assert "No fill: FDK of the scan as it is." in page and "with a straight line. (inpaint_linear)" in page
    assert "(mbir)" in page
    saved = mp.read_volume(result.out / "linear/volume.nii.gz").numpy()
    report = SavedReport(result)
    (scene,) = report.viewer["scenes"]
    box = tuple(
        slice(first, first + count) for first, count in zip(scene["corner"], scene["grid"]["shape"], strict=True)
    )
    assert np.array_equal(report.volume(scene, scene["rows"][1]["layers"]["hu"]), saved[box].round())
    assert mp.read_volume(result.out / "biharmonic/volume.nii.gz").hu.max() > 3000
    assert mp.read_volume(result.out / "uncorrected/twin.nii.gz").hu.max() < 2000


def test_both_tables_of_the_paper_use_the_same_scans():
    paper, ablation = (
        yaml.safe_load((shipped_folder("pipelines") / f"{name}.yaml").read_text(encoding="utf-8"))
        for name in ("paper", "paper-ablation")
    )
    poses, steps = paper["cases"][0], ablation["steps"]
    assert len(poses) * mp.read_geometry("paper").views >= 300
    for name, pose in poses.items():
        knee = steps[steps[name]["knee"].removeprefix("$")]
        scan = {"seed": steps[name]["seed"], "ct": knee["ct"], "joint_slice": knee["joint_slice"]}
        assert pose == scan | {"phantom": knee["seed"]}


def test_a_posed_scan_is_seeded_and_has_the_papers_coverage():
    knee = mp.knee_phantom(spacing_mm=2)
    geometry = mp.thin_geometry(mp.read_geometry("paper"), every_view=12, bin_pixels=2)
    first, again, other = (mp.project_posed(knee, geometry, seed=seed) for seed in (1, 1, 2))
    assert 0.08 <= first.metal.numpy().mean() <= 0.12
    assert np.array_equal(first.metal.numpy(), again.metal.numpy())
    assert not np.allclose(first.truth.numpy(), other.truth.numpy(), atol=0.1)

    scans = mp.pick_views([first.truth, other.truth], every=3)
    traces = mp.pick_traces([first.metal, other.metal], every=3)
    assert scans.geometry == traces.geometry == geometry.select([0, 3, 0, 3])
    assert np.array_equal(scans.numpy()[3], other.truth.numpy()[3])
    assert np.array_equal(traces.numpy()[1], first.metal.numpy()[3])
    with pytest.raises(mp.MarpipeError, match="one size"):
        mp.pick_views([first.truth, mp.project(knee, mp.thin_geometry(geometry, bin_pixels=4))])


def test_the_cohort_has_every_anatomy_and_computes_its_nmar_once():
    branches = mp.check("cohort").branches
    assert len({branch.case for branch in branches}) == 10
    assert {branch.parameters["anatomy"] for branch in branches} == {"knee", "jaw", "spine (trained on)", "hip"}
    for branch in branches:
        if branch.variant.startswith("nmar_margin_"):
            assert branch.steps["delivered"] == branch.steps[f"nmar_{branch.variant[-1]}_scores"]
