import pytest

from marpipe import MarpipeError
from marpipe.core.files import atomic_path


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path, overwrite=True) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_data_file_moves_with_its_header_and_replaces_nothing_unasked(tmp_path):
    def write(**options):
        with atomic_path(tmp_path / "a.mhd", **options) as scratch:
            scratch.write_text("header")
            scratch.with_suffix(".raw").write_text("data")

    (tmp_path / "a.raw").write_text("mine")
    with pytest.raises(MarpipeError, match=r"a\.raw exists"):
        write()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    write(overwrite=True)
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["data", "header"]
