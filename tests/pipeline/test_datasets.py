import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import marpipe as mp
from marpipe.pipeline import datasets

FILES = {"0.dcm": b"first slice", "1.dcm": b"second slice"}


@pytest.fixture
def server(monkeypatch):
    """Serves `files` on loopback, except that `faults` says how a file's download breaks."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(name := self.path.lstrip("/"))
            data, fault = server.files[name], server.faults.get(name)
            self.send_response(404 if fault == "missing" else 200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write({"cut": data[:3], "altered": data.upper()}.get(fault, data))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "RETRIES", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.asked = FILES, {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def two_files(write, monkeypatch):
    registry = write("".join(f"{name} {hashlib.sha256(data).hexdigest()}\n" for name, data in FILES.items()), "list")
    monkeypatch.setattr(datasets, "registry_file", lambda _: registry)


def test_the_fetched_knee_is_credited_and_usable_by_name(shared, server, marpipe, write):
    server.files = {file.name: file.read_bytes() for file in (shared / "data/dicom/knee_sts047").iterdir()}
    study = write("steps: {ct: {stage: read_volume, path: knee_sts047}}\nsummary: {cts: {stage: echo, value: $ct}}")
    assert "Download it with `marpipe data fetch knee_sts047`" in marpipe("run study.yaml")[2]
    status, _, errors = marpipe(f"data fetch --mirror {server.url}")
    assert status == 0
    assert "CC BY 3.0" in errors
    assert sorted(server.asked) == sorted(server.files)
    expected = mp.read_volume(shared / "data/ct/test/knee_sts047.nii.gz")
    assert (mp.run(study).summary["cts"][0].value.numpy() == expected.numpy()).all()


@pytest.mark.parametrize(
    ("fault", "cause"), [("missing", "404"), ("cut", "IncompleteRead"), ("altered", "not the published file")]
)
def test_a_broken_download_leaves_nothing_usable_and_continues_later(server, two_files, fault, cause):
    server.faults = {"1.dcm": fault}
    with pytest.raises(mp.MarpipeError, match=f"1.dcm: .*{cause}.*Run it again"):
        mp.fetch_data(mirror=server.url)
    assert not datasets.dataset_folder("knee_sts047").exists()
    server.faults, server.asked = {}, []
    assert {file.name: file.read_bytes() for file in mp.fetch_data(mirror=server.url).iterdir()} == FILES
    assert server.asked == ["1.dcm"]


def test_a_damaged_copy_is_mended(server, two_files):
    Path(mp.fetch_data(mirror=server.url), "0.dcm").write_text("spoilt")
    assert Path(mp.fetch_data(mirror=server.url), "0.dcm").read_bytes() == FILES["0.dcm"]
    assert server.asked == ["0.dcm", "1.dcm", "0.dcm"]
