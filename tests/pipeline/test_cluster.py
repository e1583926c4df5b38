import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import marpipe as mp
from marpipe.pipeline.running import cluster

SEEDS = {"seed": list(range(6))}
RUN = "run both.yaml --plugin toys.py --cases seed=[0,1,2,3,4,5] --out spread --device cpu"


@pytest.fixture(autouse=True)
def _both_workers_take_part(write):
    write("extends: toy.yaml\nsteps: {met: {stage: meet, sample: $sample}}", "both.yaml")


@pytest.fixture
def dask(tmp_path):
    """A scheduler's address, and its two workers."""
    with ExitStack() as stack:

        def start(line):
            common = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file scheduler.json"
            started = stack.enter_context(subprocess.Popen([sys.executable, "-m", *f"{line} {common}".split()]))
            stack.callback(started.kill)
            return started

        scheduler = start("distributed.cli.dask_scheduler --port 0")
        workers = [start(f"distributed.cli.dask_worker --no-nanny --nthreads 1 --local-directory {n}") for n in "ab"]
        file = tmp_path / "scheduler.json"
        while scheduler.poll() is None and not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.05)
        yield json.loads(file.read_text())["address"], workers


def test_a_worker_is_killed_and_the_results_equal_one_process(study, dask, process):
    address, workers = dask
    Path("kill3").touch()
    finished = process(f"{RUN} --scheduler {address}")
    assert finished.returncode == 0, finished.stderr
    assert {worker.poll() for worker in workers} == {None, -9}
    assert Path("spread/means.txt").read_text() == repr(study.means(cases=SEEDS, cache=False))
    assert len(list(Path("spread").glob("*/*/values.npy"))) == 12


def test_local_workers_listen_on_loopback_only_and_outlast_a_failing_case(study):
    Path("fail4").touch()
    command = [sys.executable, "-m", "marpipe", *RUN.split(), "--workers", "2"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        while client.poll() is None and not any(Path().glob("met*")):
            time.sleep(0.01)
        sockets = [item for each in [client, *client.children(recursive=True)] for item in each.net_connections()]
        errors = client.communicate()[1]
    assert {item.laddr.ip for item in sockets if item.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert client.returncode == 3, errors
    assert len(list(Path().glob("met*"))) == 2
    assert Path("spread/means.txt").read_text() == repr(study.means(cases={"seed": [0, 1, 2, 3, 5]}, cache=False))


def test_an_address_of_another_kind_gets_a_message(study):
    with pytest.raises(mp.MarpipeError, match="No Dask scheduler could be reached"):
        study.run(scheduler="http://127.0.0.1")


def test_each_local_worker_gets_one_of_the_visible_gpus(monkeypatch):
    for name, value in {"is_available": True, "device_count": 2, "current_device": 0}.items():
        monkeypatch.setattr(f"torch.cuda.{name}", lambda value=value: value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert cluster.worker_gpus(2, "auto") == ["5", "3"]
    assert cluster.worker_gpus(3, "cpu") == ["", "", ""]
    with pytest.raises(mp.MarpipeError, match="one GPU, and there are 2"):
        cluster.worker_gpus(3, "cuda")
