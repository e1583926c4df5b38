"""The examples, commands and links of the README and of docs/."""

import ast
import functools
import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
import typer
import yaml

import marpipe as mp
from marpipe.cli.app import app
from marpipe.core.stage import STAGES
from marpipe.io.yaml_file import parse_assignments
from marpipe.pipeline.plugins import unload_plugins
from marpipe.pipeline.source import SECTIONS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS_MORE = re.compile(r"^(import|from) (astra|tigre|dask_jobqueue)\b", re.MULTILINE)


def blocks(page, language):
    return [code for kind, code in FENCE.findall(TEXTS[page]) if kind == language]


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with the small files that the pages tell their reader to save."""
    monkeypatch.chdir(tmp_path)
    Path("my_method.py").write_text(blocks("writing-a-stage.md", "python")[0])
    Path("doses.csv").write_text(blocks("studies.md", "csv")[0])
    Path("cylinder.yaml").write_text(blocks("own-scan.md", "yaml")[0])
    np.savetxt("carm.matrices", mp.read_geometry("paper").matrices.reshape(-1, 4))
    yield
    unload_plugins()


@pytest.fixture(scope="module")
def small():
    """What examples take for granted: a leg, in a scanner so coarse that each call takes no time."""
    geometry = mp.circular_geometry(views=20, rows=24, columns=24, pixel_mm=12)
    _, y, x = np.meshgrid(*mp.Grid((30, 30, 30), 5).axes_mm(), indexing="ij")
    knee = mp.Volume(np.select([np.hypot(x, y) < 18, np.hypot(x, y) < 50], [900, 40], -1000), 5)
    implants = mp.place_implants(knee, wires=0, screws=0, plates=0, beads=1)
    scan, mask = mp.project(knee, geometry), np.zeros(geometry.shape, bool)
    mask[:, 10:13, 10:13] = True
    trace = mp.Trace(mask, geometry)
    return {"geometry": geometry, "knee": knee, "volume": knee, "implants": implants, "scan": scan, "trace": trace}


@pytest.fixture
def shrunk(monkeypatch, small):
    """Puts small data in place of what examples read, and coarsens what they ask for."""
    real = {name: getattr(mp, name) for name in mp.__all__}

    def swap(name, replacement):
        def call(*data, **settings):
            inspect.signature(real[name]).bind(*data, **settings)
            return replacement(*data, **settings)

        monkeypatch.setattr(mp, name, call)

    def coarsely(name, changes, *data, **settings):
        return real[name](*data, **settings | changes)

    def run(pipeline, out=None, *, parameters=None, **_):
        real["check"](pipeline, parameters)
        Path("quick.yaml").write_text("steps: {geometry: {stage: read_geometry, source: paper}}")
        return real["run"]("quick.yaml", out, cache=False)

    ct = mp.Volume(small["knee"].hu, 5, to_patient=np.eye(4))
    labels = ct.with_hu(np.digitize(ct.numpy(), [0, 500]))
    for name in ("knee_phantom", "load_knee"):
        swap(name, lambda *_, **__: small["knee"])
    swap("read_volume", lambda path, **_: labels if "labels" in path else ct)
    swap("read_geometry", lambda *data, **settings: real["read_geometry"](*data, **settings) and small["geometry"])
    swap("place_implants", lambda *_, **__: small["implants"])
    swap("run", run)
    changes = {name: {"shape": (16, 16, 16), "spacing_mm": 9} for name in ("fdk", "correct", "correction_steps")}
    changes |= {"prepare_limb": {"spacing_mm": 5}, "simulate_scan": {"metal_subrays": 1}}
    changes |= {"multiview_prior": {"voxels": 16, "steps": 1}, "inpaint_score_samples": {"samples": 1, "steps": 1}}
    for name, changed in changes.items():
        swap(name, functools.partial(coarsely, name, changed))

    Path("cylinder").mkdir()
    tifffile.imwrite("cylinder/views.tif", np.rot90(5000 * np.exp(-small["scan"].numpy()), -1, (1, 2)).astype("u2"))
    Path("study.yaml").write_text(blocks("pipelines.md", "yaml")[0])
    corners = "v 0 0 0\nv 0.5 0 0\nv 0 0.5 0\nv 0 0 0.6\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3\n"
    Path("screw.obj").write_text(corners)
    swap("read_mesh", lambda *_, **__: real["read_mesh"]("screw.obj"))


@pytest.mark.usefixtures("shrunk")
@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, small):
    names = {"mp": mp, "__name__": "example", **small}
    for code in blocks(page, "python"):
        if not NEEDS_MORE.search(code):
            exec(compile(code, page, "exec"), names)
    for name in [name for name, function in STAGES.items() if function.__module__ == "example"]:
        assert STAGES.pop(name)(small["scan"], small["trace"]).shape == small["scan"].shape


@pytest.mark.parametrize("page", pages_with("python"))
def test_every_call_of_marpipe_fits_its_signature(page):
    """This also reaches the stand-ins above, and the examples that need a GPU or a cluster."""
    for node in ast.walk(ast.parse("".join(blocks(page, "python")))):
        if isinstance(node, ast.Call) and re.fullmatch(r"mp(\.\w+)+", name := ast.unparse(node.func)):
            inspect.signature(eval(name)).bind(*node.args, **{keyword.arg: keyword for keyword in node.keywords})


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_yaml_examples_are_valid(page):
    """A fragment of a pipeline changes `compare`, and one of a geometry adds to the one before it."""
    whole = ""
    for text in blocks(page, "yaml"):
        keys, file = yaml.safe_load(text).keys(), Path("example.yaml")
        if keys & SECTIONS:
            file.write_text(text if keys & {"steps", "extends"} else f"extends: compare\n{text}")
            assert mp.check(file, plugins=["my_method.py"]).branches
        else:
            file.write_text(whole := text if "rows" in keys else whole + text)
            assert mp.read_geometry(file).views > 1


def commands(page):
    """The lines of shell blocks and of indented ones, and the commands in tables."""
    prose = FENCE.sub("", TEXTS[page])
    lines = "".join(blocks(page, "sh") + blocks(page, "")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^    (\S.*)", prose, re.MULTILINE) + re.findall(r"`((?:marpipe run|python|make) .*?)`", prose)
    return [shlex.split(re.sub(r"^(\w+=\S+ )+", "", line), comments=True) for line in lines]


def test_commands_exist_and_take_their_options():
    root, runs = typer.main.get_command(app), set()
    for page in PAGES:
        for words in commands(page):
            match words:
                case ["marpipe", name, *arguments]:
                    command = root.commands[name]
                    if hasattr(command, "commands"):
                        command = command.commands[arguments.pop(0)]
                    given = command.make_context(f"{page}: {name}", arguments).params
                    if name == "run" and (ROOT / "pipelines" / f"{given['pipeline']}.yaml").exists():
                        runs.add((given["pipeline"], *(tuple(given[key] or ()) for key in ("assignments", "variants"))))
                case ["python", script, *_] if script.endswith(".py"):
                    assert (ROOT / script).is_file(), page
                case ["make", target]:
                    assert f"\n{target}:" in (ROOT / "Makefile").read_text(), page
    assert len(runs) > 5
    for pipeline, assignments, variants in runs:
        plan = mp.check(pipeline, parse_assignments(assignments))
        assert set(",".join(variants).split(",")) <= {"", *(branch.variant for branch in plan.branches)}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_names_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", TEXTS[page])):
        assert (PAGES[page].parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", TEXTS[Path(target).name or page], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    assert set(re.findall(r"\bmp\.(\w+)", TEXTS[page])) <= set(mp.__all__)


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"(docs/{page})" not in TEXTS["README.md"]] == ["README.md"]
