from typing import Literal

import pytest
from pydantic import BaseModel, PositiveInt

from marpipe import MarpipeError
from marpipe.io.yaml_file import parse_assignments, read_yaml
from marpipe.io.yaml_model import read_model


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "file.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e5", 100000.0),
        ("-2.5E-3", -0.0025),
        (".5", 0.5),
        ("12", 12),
        ("true", True),
        ("null", None),
        ("'12'", "12"),
        ("[1, a]", [1, "a"]),
        *((text, text) for text in ("no", "on", "010", "1:30", "0x10", "2024-01-02", "047.nii", r"C:\ct\1.nii")),
    ],
)
def test_values_read_alike_from_files_and_the_command_line(file, text, value):
    for found in (read_yaml(file(f"a: {text}")).data["a"], parse_assignments([f"a={text}"])["a"]):
        assert found == value
        assert isinstance(found, type(value))


@pytest.mark.parametrize("text", ["scan #2.nii", "a: b", "[old] knee.nii", "*.nii", "x=y"])
def test_a_file_name_on_the_command_line_is_not_read_as_yaml(text):
    assert parse_assignments([f"ct={text}"]) == {"ct": text}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_keep_their_values_and_lines(file, encoding):
    document = read_yaml(file("# 6°\r\na: µ\r\nb:\r\n  c: 2\r\n".encode(encoding)))
    assert document.data == {"a": "µ", "b": {"c": 2}}
    assert document.lines["b", "c"] == 4


def test_merged_keys_give_way_to_written_ones(file):
    document = read_yaml(file("a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}"))
    assert document.data["b"] == {"x": 1, "y": 3}
    assert not document.problems


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(BOMB, "fewer aliases", id="aliases"),
        pytest.param("a: " + "x" * 2**21, "too large", id="size"),
        ("a: &a [*a]", "holds itself"),
        ("a: !!python/name:len ''", ":1: The tag"),
        ("a: 1\nb:\n\tc: 2", ":3: Not valid YAML"),
        ("a: 1\n---\nb: 2", ":2: Not valid YAML"),
        ("a: 1\na: 2", ":2: Duplicate key 'a', first on line 1"),
        ("{[a]: 1}", "must be a name"),
        ("", "name: value"),
        ("a:1", "space after each colon"),
        ("a: 6°".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(file, content, message):
    with pytest.raises(MarpipeError, match=message):
        read_yaml(file(content)).raise_problems()


class Network(BaseModel):
    width: PositiveInt = 8


class Recipe(BaseModel):
    kind: Literal["a", "b"]
    network: Network = Network()


def test_overrides_reach_inside_a_model(file):
    recipe = read_model(file("kind: a"), Recipe, {"kind": "b", "network.width": 4})
    assert recipe == Recipe(kind="b", network=Network(width=4))
    with pytest.raises(MarpipeError, match=r"^--set network.width: .*greater than 0"):
        read_model(file("kind: a"), Recipe, {"network.width": 0})
    with pytest.raises(MarpipeError, match=r"^--set netwrk.width: .*Did you mean 'network'"):
        read_model(file("kind: a"), Recipe, {"netwrk.width": 4})


def test_all_of_a_models_problems_are_listed(file):
    path = file("network:\n  width: -1\n  widht: 3")
    with pytest.raises(MarpipeError) as caught:
        read_model(path, Recipe)
    assert str(caught.value).splitlines() == [
        f"{path}:1: 'kind' is missing. Add it.",
        f"{path}:2: 'network.width' should be greater than 0, not -1.",
        f"{path}:3: Unknown key 'network.widht'. Did you mean 'width'?",
    ]


def test_overrides_leave_the_callers_values_alone(file):
    network = {"width": 2}
    assert read_model(file("kind: a"), Recipe, {"network": network, "network.width": 4}).network.width == 4
    assert network == {"width": 2}
