import os
import uuid
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined, so it must precede the tests' imports


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    """Keeps the fixtures that outlive one test away from the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARPIPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("MARPIPE_CACHE_GB", raising=False)
        yield


@pytest.fixture(autouse=True)
def cache_root(tmp_path_factory, monkeypatch):
    """Each test starts with no cache."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("MARPIPE_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared():
    """The folder of public test data beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs the test data in {folder}")
    return folder
