"""Pairs go out to another program, and its results come back."""

import csv

import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import loadmat, savemat
from scipy.ndimage import gaussian_filter

import marpipe as mp

GEOMETRY = mp.read_geometry("paper").select(slice(6)).window(range(10), range(10))
VALUES = 3 + 10 * gaussian_filter(np.random.default_rng(0).normal(size=GEOMETRY.shape), 1).astype(np.float32)
SCAN, LIKE = mp.Projections(VALUES, GEOMETRY, water_per_mm=0.018), mp.Volume(VALUES, 2, center_mm=(1, 2, 3))
RESULT = VALUES + np.float32(0.05)


def test_matlabs_files_and_folders_of_images_come_in(tmp_path):
    as_in_matlab = RESULT.transpose(1, 2, 0)
    savemat(tmp_path / "old.mat", {"filled": as_in_matlab, "note": "text"})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["filled"], file["other"] = as_in_matlab.T, as_in_matlab.T * 0
    (tmp_path / "views").mkdir()
    for index, view in enumerate(RESULT):
        tifffile.imwrite(tmp_path / "views" / f"{index + 7}.tif", view)
    for name, settings in {
        "old.mat": {"axes": "201"},
        "new.mat": {"axes": "201", "variable": "filled"},
        "views": {},
    }.items():
        filled = mp.import_projections(SCAN, tmp_path / name, **settings)
        assert np.array_equal(filled.numpy(), RESULT)
        assert (filled.geometry, filled.water_per_mm) == (GEOMETRY, 0.018)
    with pytest.raises(mp.MarpipeError, match=r"are: filled, other\. Set `variable`"):
        mp.import_projections(SCAN, tmp_path / "new.mat")


def test_a_volume_comes_in_on_the_references_grid(tmp_path):
    volume = mp.import_volume(LIKE, mp.write_volume(mp.Volume(RESULT, 1), tmp_path / "result.nii"))
    assert np.array_equal(volume.numpy(), RESULT)
    assert volume.grid == LIKE.grid


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (RESULT[:, ::-1], "with rows reversed"),
        (RESULT.swapaxes(1, 2), "with rows and columns swapped"),
        (RESULT.transpose(1, 2, 0), r"Check `axes`"),
        (1e4 * np.exp(-RESULT), "holds line integrals"),
    ],
)
def test_a_result_in_another_convention_is_refused(tmp_path, values, message):
    np.save(tmp_path / "result.npy", values)
    with pytest.raises(mp.MarpipeError, match=message):
        mp.import_projections(SCAN, tmp_path / "result.npy")


def test_pairs_are_the_scans_of_compare():
    (exported,), compared = mp.check("pairs").branches, mp.check("compare").branches[0]
    assert exported.steps["measured"] == compared.steps["measured"]


def test_an_exported_cohort_comes_back_as_a_variant(tmp_path):
    (tmp_path / "export.yaml").write_text("""
    extends: pairs
    parameters: {views: 12, rows: 12, columns: 16, pixel_mm: 16, anatomy_mm: 3, suffix: mat}
    steps:
      implants: {wires: 0, screws: 2, plates: 0}
      measured: {metal_subrays: 4}
      corrupted: &small {shape: [4, 5, 6], spacing_mm: 1}
      truth: *small
    cases: {seed: [1]}
    """)
    folder = mp.run(tmp_path / "export.yaml", tmp_path / "pairs").out
    (row,) = csv.DictReader((folder / "pairs.csv").read_text().splitlines())
    assert (row["case"], row["file"], row["seed"]) == ("seed=1", "seed=1/pair.mat", "1")
    pair = loadmat(folder / row["file"])
    assert pair["scan"].shape == pair["trace"].shape == (12, 12, 16)
    assert pair["corrupted"].shape == pair["truth"].shape == pair["metal"].shape == (4, 5, 6)
    assert (pair["scan"] - pair["clean"])[pair["trace"] > 0].mean() > 0.05

    (tmp_path / "back.yaml").write_text("""
    extends: export.yaml
    steps:
      pair: null
      filled: {stage: import_projections, scan: $measured.scan, path: pairs/$case/pair.mat, variable: clean}
      scores: {stage: score_projections, filled: $filled, reference: $measured.clean, trace: $measured.trace}
    summary:
      index: {stage: write_metrics, scores: $scores}
    """)
    metrics = mp.run(tmp_path / "back.yaml", tmp_path / "back").summary["index"]
    rows = csv.DictReader(metrics.read_text().splitlines())
    assert [float(row["value"]) for row in rows if row["metric"] == "mae"] == [0]
