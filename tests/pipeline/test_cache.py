import os
import resource
import shutil
import signal
import stat
import time
from pathlib import Path

import numpy as np
import pytest

import marpipe as mp
from marpipe.io.footprint import files_behind
from marpipe.pipeline.cache import code, store
from marpipe.pipeline.cache.folder import results_folder, trim

SEEDS = {"seed": [0, 1, 2]}


@pytest.fixture(autouse=True)
def package(write, monkeypatch):
    """Stands in for marpipe's folder, so that tests can edit it."""
    folder = write("x = 1", "package/module.py").parent
    os.utime(folder / "module.py", (0, 0))
    monkeypatch.setattr(code, "PACKAGE", folder)
    return folder


@pytest.fixture
def store_everything(monkeypatch):
    """Toy steps are too quick to be worth storing."""
    monkeypatch.setattr(store.Store, "affords", lambda *_: True)


def entries():
    return sorted(results_folder().iterdir())


def replace_keeping_the_time(file, old, new):
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_second_run_computes_nothing_and_reports_the_first_times(study):
    first = study.run()
    assert len(study.calls()) == 7
    second = study.run()
    assert not study.calls()
    assert (second.summary, second.timings) == (first.summary, first.timings)


def test_without_the_cache_nothing_is_read_or_stored(study, cache_root):
    study.run(cache=False)
    assert not cache_root.exists()
    study.run()
    study.run(cache=False)
    assert len(study.calls()) == 21


def test_a_changed_setting_repeats_only_what_follows_from_it(study, store_everything):
    before = study.means()
    study.calls()
    assert study.means(parameters={"gain": 4})["default loud"] == 2 * before["default loud"]
    assert study.calls() == ["amplify 0 4.0", "average", "dump"]


def test_an_input_counts_by_its_content(study, write):
    source = write("1", "offset.txt")
    before = study.means(parameters={"source": source})
    study.calls()
    source.touch()
    study.run(parameters={"source": source})
    assert not study.calls()
    replace_keeping_the_time(source, "1", "3")
    assert study.means(parameters={"source": source})["default plain"] == pytest.approx(before["default plain"] + 2)


def test_an_input_that_changes_during_the_run_is_noticed(write):
    @mp.stage
    def load(path: Path) -> int:
        return path.write_text("longer")

    write("short", "ct.txt")
    with pytest.raises(mp.MarpipeError, match=r"ct\.txt was changed"):
        mp.run(write("steps: {a: {stage: load, path: ct.txt}}"))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.mhd", "NDims = 3\nElementDataFile = other data.raw\n", ["a.mhd", "other data.raw"]),
        ("a.nhdr", "NRRD0004\ndata file: s%02d.raw 1 2 1\n", ["a.nhdr", "s01.raw", "s02.raw"]),
        ("a.yaml", "{rows: 2, file: deep/poses.txt}", ["a.yaml", "poses.txt"]),
        ("scan.npy", "", ["scan.npy", "scan.npy.json"]),
        ("s0*.raw", None, ["s01.raw", "s02.raw"]),
        ("deep", None, ["poses.txt"]),
    ],
)
def test_a_path_stands_for_every_file_that_reading_it_reads(write, tmp_path, name, text, expected):
    for other in ("other data.raw", "s01.raw", "s02.raw", "deep/poses.txt", "scan.npy.json", "unrelated.raw"):
        write("", other)
    if text is not None:
        write(text, name)
    assert [file.name for file in files_behind(tmp_path / name)] == expected


def test_editing_a_stage_is_noticed(study):
    before = study.means()
    replace_keeping_the_time(Path("toys.py"), "values * gain", "values / gain")
    assert study.means()["default loud"] == before["default loud"] / 4


def test_editing_a_file_that_a_stage_imports_is_noticed_and_no_other(study, write):
    write("SIGN = 1", "signs.py")
    replace_keeping_the_time(Path("toys.py"), "values * gain", "values * gain * SIGN\n\nfrom signs import SIGN")
    before = study.means()
    study.calls()
    write("print('a plot')", "plots.py")
    study.run()
    assert not study.calls()
    write("SIGN = -1", "signs.py")
    assert study.means()["default loud"] == -before["default loud"]


def test_code_that_was_edited_but_not_loaded_again_does_not_pass_for_the_edit(study):
    before = study.means()
    Path("toys.py").write_text(Path("toys.py").read_text().replace("values * gain", "values / gain"))
    assert mp.run("toy.yaml", "out", device="cpu").summary["means"] == before
    assert study.means()["default loud"] == before["default loud"] / 4


@pytest.mark.parametrize("name", ["module.py", "weights/model.safetensors"])
def test_a_change_to_marpipe_or_its_weights_is_noticed(study, write, name):
    study.run()
    write("x = 2", f"package/{name}")
    study.run()
    assert len(study.calls()) == 14


def test_a_stage_that_no_file_fixes_is_never_cached(write, calls):
    for _ in range(2):
        mp.run(write("steps: {a: {stage: number}}\nsummary: {rows: {stage: table, rows: $a}}"))
    assert len(calls) == 2


def test_an_array_from_python_counts_by_its_content(study, write):
    write("parameters: {x: null}\nsteps: {m: {stage: average, values: $x}}\nsummary: {m2: {stage: echo, value: $m}}")
    values, found = np.ones(3), []
    for added in (0, 0, 1):
        values += added
        found.append(study.run(pipeline="study.yaml", parameters={"x": values}).summary["m2"][0].value)
    assert (found, len(study.calls())) == ([1, 1, 2], 2)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data.replace(b"0.", b"1.")],
    ids=["emptied", "cut", "altered"],
)
def test_damaged_entries_are_computed_again(study, store_everything, damage):
    before = study.means()
    for file in entries():
        file.write_bytes(damage(file.read_bytes()))
    computed = study.calls()
    assert study.means() == before
    assert set(study.calls()) == set(computed)
    assert study.means() == before
    assert not study.calls()


def test_a_damaged_array_is_computed_again_when_it_is_needed(study, store_everything):
    before = study.means()
    values = np.random.default_rng(0).random(8).tobytes()
    for file in entries():
        file.write_bytes(file.read_bytes().replace(values, values[:-2] + b"\0\0"))
    study.calls()
    assert study.means(parameters={"gain": 4})["default loud"] == 2 * before["default loud"]
    assert study.calls() == ["draw 0", "amplify 0 4.0", "average", "dump"]


def test_written_files_are_put_back_and_copied_to_another_folder(study, store_everything):
    study.run()
    expected = np.load("out/loud/values.npy")
    Path("out/loud/values.npy").write_text("spoilt")
    study.calls()
    for folder in ("out", "other"):
        study.run(folder)
        assert np.array_equal(np.load(f"{folder}/loud/values.npy"), expected)
        assert Path(folder, "loud/values.txt").read_text() == "a sidecar"
    assert not study.calls()


def test_a_lost_file_that_was_not_worth_copying_is_written_again(study, monkeypatch):
    monkeypatch.setattr(store.Store, "affords", lambda *_: False)
    study.run()
    shutil.rmtree("out/loud")
    study.calls()
    study.run()
    assert study.calls() == ["draw 0", "amplify 0 2.0", "dump"]


def test_only_results_that_are_slow_for_their_size_are_stored(tmp_path):
    cache = store.Store(tmp_path / "results", 10**12)
    cache.earn(0.1)
    assert not cache.affords(10**8, seconds=0.1)
    cache.earn(100)
    assert cache.affords(10**8, seconds=100)
    assert not cache.affords(10**8, seconds=0.1)


def test_a_killed_run_resumes(study, process):
    line = "run toy.yaml --plugin toys.py --cases seed=[0,1,2] --out killed --device cpu"
    Path("kill1").touch()
    assert process(line).returncode == -signal.SIGKILL
    study.calls()
    assert process(line).returncode == 0
    assert [call for call in study.calls() if call.startswith("amplify")] == [
        f"amplify {seed} {gain}" for seed in (1, 2) for gain in (1.0, 2.0)
    ]
    assert Path("killed/means.txt").read_text() == repr(study.means(cases=SEEDS, cache=False))


def test_a_run_resumes_after_the_disk_refused_to_write(study, store_everything, capsys):
    cases = {"small": {}, "large": {"size": 10**6}}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * 10**6, limits[1]))
    try:
        with pytest.raises(mp.CasesFailedError, match="Cannot write"):
            study.run(cases=cases)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err.count("not being cached") == 1
    assert {file.suffix for file in entries()} == {".result"}
    study.calls()
    resumed = study.means(cases=cases)
    assert study.calls() == ["draw 0", "amplify 0 1.0", "dump", "amplify 0 2.0", "average", "dump"]
    assert resumed == study.means(cases=cases, cache=False)


def test_another_run_may_remove_entries_at_any_moment(study, store_everything, monkeypatch):
    before = study.means(cases=SEEDS)
    read = store.Store.read

    def read_after_a_clearing(self, key, out):
        if next(countdown, 0) == 1:
            trim(self.folder, 0)
        return read(self, key, out)

    monkeypatch.setattr(store.Store, "read", read_after_a_clearing)
    for reads in range(1, 8):
        countdown = iter(range(reads, 0, -1))
        assert study.means(f"out{reads}", cases=SEEDS) == before


def test_the_cache_is_private_and_within_its_limit(study, store_everything, monkeypatch):
    monkeypatch.setenv("MARPIPE_CACHE_GB", "0.0003")
    study.run(cases=SEEDS, parameters={"size": 10**4})
    assert 10**5 < sum(file.stat().st_size for file in entries()) <= 3 * 10**5
    assert stat.S_IMODE(results_folder().stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in entries()} == {0o600}
    study.calls()
    study.run(cases=SEEDS, parameters={"size": 10**4})
    assert not study.calls(), "the small final results outlive the large ones"


def test_a_cache_that_cannot_be_made_does_not_stop_a_run(study, write, monkeypatch, capsys):
    monkeypatch.setenv("MARPIPE_CACHE", str(write("", "a file")))
    assert len(study.means()) == 2
    assert "not being cached" in capsys.readouterr().err


def test_the_commands_show_and_clear_the_cache_and_nothing_else(study, marpipe, monkeypatch):
    study.run()
    assert f"holds {len(entries())} result(s)" in marpipe("cache")[1]
    (results_folder() / "notes.txt").touch()
    assert "holds 0 result(s), 0.00 GB of at most 10 GB" in marpipe("cache clear")[1]
    assert [file.name for file in entries()] == ["notes.txt"]
    monkeypatch.setenv("MARPIPE_CACHE_GB", "lots")
    assert "must be a number of gigabytes" in marpipe("cache show")[2]


def test_a_remembered_hash_ends_with_an_edit_that_keeps_size_and_time(package, monkeypatch):
    monkeypatch.setattr(code, "_SETTLED_NS", 0)
    before = code.marpipe_hash()
    assert code.marpipe_hash() == before
    time.sleep(0.02)  # a tick of the file system's clock
    replace_keeping_the_time(package / "module.py", "1", "2")
    assert code.marpipe_hash() != before
