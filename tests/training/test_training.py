import json

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.core.files import shipped_folder
from marpipe.models.weights import read_weights
from marpipe.training.pack import HU_STEP, Entry, prepare, read_pack
from marpipe.training.pool import Pool
from marpipe.training.supply import renewing
from marpipe.training.train import MODELS
from marpipe.training.windows import cut_windows

TINY = {
    "examples": {
        "count": 4,
        "validation_count": 2,
        "side_pixels": 32,
        "crop_pixels": 24,
        "voxel_mm": 3,
        "phantom_share": 0,
    },
    "network": {"widths": [8, 8], "blocks": [1, 1]},
    "schedule": {"minutes": 1e6, "steps": 2, "batch": 2},
}
GEOMETRY = mp.Geometry.circular(
    views=20, source_to_isocenter_mm=622, source_to_detector_mm=1164, rows=32, columns=40, pixel_mm=7
)


@pytest.fixture(autouse=True)
def small_scanners(monkeypatch):
    monkeypatch.setattr("marpipe.training.scenes._draw_geometry", lambda *_: GEOMETRY)
    monkeypatch.setattr("marpipe.training.theatre._draw_geometry", lambda *_: GEOMETRY)


@pytest.fixture(scope="module")
def cts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cts")
    for seed, name in enumerate(["knee_sts001.nii", "shin_sts001.mha", "knee_sts010.nrrd"]):
        mp.write_volume(mp.knee_phantom(seed=seed, spacing_mm=3), folder / name)
    (folder / "notes.txt").write_text("no CT")
    return folder


@pytest.fixture(scope="module")
def pack(cts):
    return mp.make_pack(cts, cts.parent / "limbs.pack")


def test_a_pack_holds_each_limb_to_half_a_step(cts, pack):
    packed, prepared = read_pack(pack), prepare([cts])
    assert [entry.name for entry in packed] == ["knee_sts001", "knee_sts010", "shin_sts001"]
    for stored, original in zip(packed, prepared, strict=True):
        assert stored.data.grid == original.data.grid
        assert stored.joint_mm == original.joint_mm
        assert (stored.data.hu - original.data.hu.cpu()).abs().max() <= HU_STEP / 2


@pytest.mark.parametrize("kind", MODELS)
def test_each_shipped_recipe_trains_and_records_its_data(kind, pack, tmp_path):
    file = mp.train(
        kind, out=tmp_path, settings=TINY | {"data": pack} | ({"examples.crop_pixels": None} if kind == "shape" else {})
    )
    model, card = read_weights(MODELS[kind], file)
    assert (card.steps, card.subjects, card.validation_subjects) == (2, ["sts001"], ["sts010"])
    assert [credit[:19] for credit in card.credits] == ["Soft-tissue-Sarcoma"]
    assert str(pack.parent) not in card.model_dump_json()
    assert model.unet.head.weight.any()


def test_training_resumes_refuses_another_recipe_and_goes_on_from_weights(pack, tmp_path):
    settings = TINY | {"data": pack}
    for steps in (1, 2, 2):
        file = mp.train("score_pc", out=tmp_path / "a", settings=settings | {"schedule.piece_minutes": 1e-9})
        assert read_weights(MODELS["score_pc"], file)[1].steps == steps
    with pytest.raises(mp.MarpipeError, match="other than this training"):
        mp.train("score_pc", out=tmp_path / "a", settings=settings | {"seed": 1})
    further = mp.train("score_pc", out=tmp_path / "b", settings=settings | {"start_from": file})
    card = read_weights(MODELS["score_pc"], further)[1]
    assert (card.steps, len(card.recipes)) == (4, 2)


def test_weights_that_are_older_than_the_last_checkpoint_are_written_again(pack, tmp_path):
    settings = TINY | {"data": pack, "schedule.piece_minutes": 1e-9}
    file = mp.train("score_pc", out=tmp_path, settings=settings)
    first_piece = file.read_bytes()
    mp.train("score_pc", out=tmp_path, settings=settings).write_bytes(first_piece)  # as if killed before the write
    assert read_weights(MODELS["score_pc"], mp.train("score_pc", out=tmp_path, settings=settings))[1].steps == 2


def test_shipped_weights_fine_tune_on_a_folder_of_scans(tmp_path):
    for seed in range(2):
        scan = mp.project(mp.knee_phantom(seed=seed, spacing_mm=3), GEOMETRY)
        mp.write_projections(scan, tmp_path / "scans" / f"patient{seed}.mha")
    settings = {"model": "mpn", "data": tmp_path / "scans", "examples": TINY["examples"], "schedule": TINY["schedule"]}
    file = mp.train("finetune", out=tmp_path / "run", settings=settings)
    card = read_weights(MODELS["mpn"], file)[1]
    key = json.loads((tmp_path / "run/names.json").read_text())
    assert {"vhf", "patient1"} <= {key.get(name, name) for name in card.subjects}
    assert [key[name] for name in card.validation_subjects] == ["patient0"]
    assert b"patient1" not in file.read_bytes()
    with pytest.raises(mp.MarpipeError, match="replace an input"):
        mp.train("finetune", out=tmp_path / "run", settings=settings | {"start_from": file}, overwrite=True)
    trace = mp.circle_mask(GEOMETRY, diameter_pixels=(4, 6))
    assert not np.array_equal(mp.inpaint_mpn(scan, trace, weights=file).numpy(), mp.inpaint_mpn(scan, trace).numpy())


def test_no_patient_is_on_both_sides_of_the_split():
    recipe = mp.read_recipe("score", {"validation": []})
    entries = [Entry(f"{part}_sts{number:03}", None) for number in range(9) for part in ("knee", "shin")]
    training, validation = ({recipe.patient_of(entry) for entry in side} for side in recipe.split(entries))
    assert (len(training), len(validation), training & validation) == (7, 2, set())
    with pytest.raises(mp.MarpipeError, match="at least two patients"):
        recipe.split(entries[:2])


def test_missing_or_damaged_data_is_named(tmp_path):
    (tmp_path / "bad.pack").write_text("text")
    for data, message in [
        (None, "names no data"),
        (tmp_path / "none", "marpipe pack"),
        (tmp_path / "bad.pack", "damaged"),
    ]:
        with pytest.raises(mp.MarpipeError, match=message):
            mp.train("mpn", out=tmp_path / "run", settings={"data": data})
    assert not (tmp_path / "run").exists()


def test_shipped_recipes_fit_27_minutes_in_pieces_of_9():
    for file in (shipped_folder("pipelines") / "train").glob("*.yaml"):
        schedule = mp.read_recipe(file).schedule
        assert schedule.minutes <= 27
        assert (schedule.piece_minutes or schedule.minutes) <= 9


def test_a_pool_draws_only_what_it_holds_and_drops_the_oldest():
    pool = Pool(4, None, torch.device("cpu"))
    for numbers, held in ([1, 2], {1, 2}), ([3, 4, 5], {2, 3, 4, 5}):
        pool.add({"mask": torch.tensor(numbers).view(-1, 1, 1).expand(-1, 2, 2)})
        assert set(pool.draw(200)["mask"].unique().tolist()) == held


def test_a_pool_is_renewed_at_the_rate_asked_for_and_the_makers_errors_arrive():
    def batches():
        yield from [{"truth": torch.ones(1, 2, 2)}] * 3
        raise mp.MarpipeError("no more")

    pool = Pool(4, None, torch.device("cpu"))
    with renewing(pool, batches(), per_step=0) as renew:
        renew()
    assert pool.added == 0
    with renewing(pool, batches(), per_step=1) as renew, pytest.raises(mp.MarpipeError, match="no more"):
        while True:
            renew()
    assert pool.added == 3


def test_windows_hold_a_wanted_pixel_and_mirror_a_small_detector():
    values = torch.arange(3 * 50.0).view(1, 3, 50)
    window = cut_windows({"values": values}, values == 90, 8, np.random.default_rng(0))["values"][0]
    assert torch.equal(window, values[0, [0, 1, 2, 2, 1, 0, 0, 1], 36:44])
