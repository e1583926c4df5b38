import hashlib
import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.core.files import IfNone


@pytest.fixture
def recorded(study, write):
    source = write("1", "offset.txt")
    means = study.means(cases={"seed": [3, 4]}, parameters={"source": source, "gain": 5})
    return means, json.loads(Path("out/run.json").read_text())


def test_the_record_holds_seeds_versions_device_and_hashes(recorded, tmp_path):
    _, record = recorded
    assert record["inputs"] == {str(tmp_path / "offset.txt"): hashlib.sha256(b"1").hexdigest()}
    assert sorted(found["seed"] for found in record["seeds"].values()) == [3, 4]
    (machine,) = record["machines"]
    assert (record["device"], machine["numpy"]) == ("cpu", np.__version__)
    assert torch.__version__.startswith(machine["torch"])
    assert {"marpipe", "amplify"} < record["code"].keys()
    shipped = Path(mp.__file__).parent.glob("weights/*.safetensors")
    assert record["weights"] == {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in shipped}


@pytest.mark.parametrize("source", ["out/run.json", "out/"])
def test_a_run_is_repeated_from_its_record_alone(study, recorded, source):
    means, record = recorded
    Path("toy.yaml").unlink()
    assert study.means("again", pipeline=source, cache=False) == means
    assert np.array_equal(np.load("again/seed=4/loud/values.npy"), np.load("out/seed=4/loud/values.npy"))
    assert json.loads(Path("again/run.json").read_text())["pipeline"] == record["pipeline"]


def test_changed_code_is_announced_and_changed_input_refused(study, recorded, write, capsys):
    write(Path("toys.py").read_text() + "# edited", "toys.py")
    study.run("again", "out/run.json")
    assert "results may differ: amplify" in capsys.readouterr().err
    write("2", "offset.txt")
    with pytest.raises(mp.MarpipeError, match=r"not as recorded, first .*offset\.txt"):
        study.run("again", "out/run.json")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "Upgrade marpipe"),
        ('"pipeline"', '"pipe', "is damaged"),
        ('"$result": "draw', '"$result": "gone', "is damaged"),
        ('"$out": "', '"$out": "../', "leads out of the run's folder"),
        ('"stage": "draw"', '"stage": "drew"', "needs --plugin"),
    ],
)
def test_a_record_that_cannot_be_run_says_why(study, recorded, old, new, message):
    Path("out/run.json").write_text(Path("out/run.json").read_text().replace(old, new))
    with pytest.raises(mp.MarpipeError, match=message):
        study.run("again", "out/run.json")


def test_a_missing_default_file_stops_the_run_before_any_work(write, calls):
    @mp.stage
    def load(path: Annotated[Path | None, IfNone(Path("shipped.safetensors"))] = None) -> int:
        return 0

    path = write("steps:\n  a: {stage: number}\n  b: {stage: load}")
    with pytest.raises(mp.MarpipeError, match=r"study.yaml:3: load needs shipped.safetensors"):
        mp.run(path)
    assert not calls
