import re

import pytest
import torch
from safetensors import safe_open

import marpipe as mp
from marpipe.models.mpn import MaskPyramidNetwork
from marpipe.models.segmenter import MetalSegmenter
from marpipe.models.unet import NetworkSize
from marpipe.models.weights import SHIPPED, Card, read_weights, trained, write_weights
from marpipe.training.train import MODELS

SMALL = NetworkSize(widths=(8, 8), blocks=(1, 1))


def saved(path, **card):
    model = MetalSegmenter(SMALL)
    write_weights(path, model, Card(**{"model": model.kind, "network": SMALL, "steps": 1} | card))
    return model


def test_weights_return_in_half_precision_with_their_card(tmp_path):
    model = saved(tmp_path / "w", credits=["Vallières"])
    loaded, card = read_weights(MetalSegmenter, tmp_path / "w")
    assert card.credits == ["Vallières"]
    assert all(torch.equal(loaded.state_dict()[k], v.half().float()) for k, v in model.state_dict().items())


def test_a_retrained_file_is_loaded_anew(tmp_path):
    for _ in range(2):
        expected = saved(tmp_path / "w").unet.stem.weight.half().float()
        assert torch.equal(trained(MetalSegmenter, tmp_path / "w", torch.device("cpu")).unet.stem.weight, expected)


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ({"steps": 0}, "untrained"),
        ({"format": 99}, "Upgrade marpipe"),
        ({"model": MaskPyramidNetwork.kind}, "holds the model 'mpn', but 'segmenter'"),
        ({"network": NetworkSize(widths=(4,), blocks=(1,))}, "does not hold the weights"),
    ],
)
def test_unusable_weights_are_refused(tmp_path, card, message):
    saved(tmp_path / "w", **card)
    with pytest.raises(mp.MarpipeError, match=message):
        read_weights(MetalSegmenter, tmp_path / "w")


def test_missing_cut_and_pickled_files_are_refused(tmp_path):
    saved(tmp_path / "w")
    (tmp_path / "cut").write_bytes((tmp_path / "w").read_bytes()[:-100])
    torch.save({"weight": torch.ones(3)}, tmp_path / "pickled")
    for name, message in [("missing", "no weight file"), ("cut", "damaged"), ("pickled", "no .safetensors")]:
        with pytest.raises(mp.MarpipeError, match=message):
            read_weights(MetalSegmenter, tmp_path / name)


def test_shipped_weights_are_small_credited_and_never_saw_the_test_knees():
    files = {kind: SHIPPED / f"{kind}.safetensors" for kind in MODELS}
    assert sum(file.stat().st_size for file in files.values()) <= 26e6
    for kind, file in files.items():
        card = read_weights(MODELS[kind], file)[1]
        assert file.stat().st_size <= 8e6
        assert len(card.credits) == len({re.sub(r"\d+", "", subject) for subject in card.subjects})
        assert "vhf" in card.subjects
        assert not {"sts047", "sts028", *card.validation_subjects} & {*card.subjects}
        with safe_open(file, "pt") as tensors:
            assert {tensors.get_slice(name).get_dtype() for name in tensors.keys()} == {"F16"}  # noqa: SIM118
