import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

import marpipe as mp
from marpipe.cli.app import app
from marpipe.core.results import Outcome, RunInfo
from marpipe.evaluate.table_markup import as_latex, as_markdown
from marpipe.evaluate.tables import Cell, Table

NAMES = [r"[a]_b & 50% \input{x} #1 $2 ~^", "*x* | <b>y</b> `z` --", 'Müller\n"B"']


def table_of_names(columns=1):
    figures = [Cell("-1.5", best=True, interval="-100.25 to 100.75", p="p < 0.001")] + [Cell("2.0")] * 2
    others = {f"Error % in region {at}": figures for at in range(columns)}
    return Table("A_title", "95% of {it}.", {"Variant": [Cell(name) for name in NAMES]} | others)


def report_in(folder, tables=None, **settings):
    return mp.write_report(RunInfo("trial", "", folder, "cpu", {}, ()), tables, **settings)


def test_the_command_writes_four_files_and_replaces_none_unasked(study, tmp_path):
    words = ["export", str(study.run.out), "--out", str(tmp_path), "--methods", "slow", "--window-hu", "-100", "300"]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["figure.pdf", "figure.png", "tables.md", "tables.tex"]
    assert Image.open(tmp_path / "figure.png").info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()
    # Student's interval of the errors 20 and 30 is 25 plus or minus 12.706 times 5.
    assert "| slow | **25.0** (-38.5 to 88.5) |" in (tmp_path / "tables.md").read_text(encoding="utf-8")
    assert r"\textbf{25.0}\\{\scriptsize ($-$38.5 to 88.5)}" in (tmp_path / "tables.tex").read_text(encoding="utf-8")

    (tmp_path / "figure.pdf").unlink()
    with pytest.raises(mp.MarpipeError, match="exists"):
        mp.export_run(study.run, tmp_path)
    assert not (tmp_path / "figure.pdf").exists()


def test_the_figure_goes_through_the_metal_in_one_window(study):
    figure = mp.comparison_figure(study.report)
    assert figure.get_label() == "the case first, axial slice 16"
    top, bottom, bars = figure.axes[:3], figure.axes[4:6], figure.axes[6:]
    assert [axes.get_title() for axes in top] == ["metal-free twin", "slow", study.name]
    assert [axes.images[0].get_array()[4, 5] for axes in top] == [40, 17451, 17531]
    assert {image.get_clim() for axes in top for image in (axes.images[0], axes.child_axes[0].images[0])} == {
        (-400, 800)
    }
    inset = top[1].child_axes[0]
    assert (np.mean(inset.get_xlim()), np.mean(inset.get_ylim())) == pytest.approx((5.5, 4.5))
    assert [np.unique(axes.images[0].get_array().compressed()).tolist() for axes in bottom] == [[20], [100]]
    assert [(bar.get_ylim(), bar.get_ylabel()) for bar in bars] == [((-400, 800), "HU"), ((-200, 200), "HU")]
    (scale,) = top[0].artists
    assert (scale.txt_label.get_text(), scale.size_bar.get_children()[0].get_width()) == ("5 mm", 5)


def test_case_slice_window_and_methods_can_be_chosen(study):
    chosen = {"case": study.name, "methods": [study.name], "plane": "coronal", "slice": 2, "window_hu": (0, 100)}
    (image,) = mp.comparison_figure(study.run, **chosen).axes[1].images
    assert image.get_clim() == (0, 100)
    assert image.get_array()[[0, -1], -1].tolist() == [500 - 60, 40 - 60]  # the bone is towards the head


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"case": "frist"}, "Did you mean 'first'"),
        ({"methods": ["slew"]}, "Did you mean 'slow'"),
        ({"plane": "axal"}, "Did you mean 'axial'"),
        ({"slice": 21}, "from 0 to 20"),
        ({"window_hu": (5, 5)}, "lower value and then the higher"),
        ({"difference_hu": 0}, "must be positive"),
    ],
)
def test_a_wrong_choice_writes_nothing(study, tmp_path, settings, words):
    with pytest.raises(mp.MarpipeError, match=words):
        mp.export_run(study.run, tmp_path, **settings)
    assert not list(tmp_path.iterdir())


def test_slices_count_in_the_whole_volume_also_for_a_case_beside_the_page(tmp_path):
    z = np.indices((40, 9, 9))[0]
    twin = mp.Volume(np.where(z >= 20, 40, -1000), 1)
    sections = mp.cut_sections(twin.with_hu(z), twin, mp.scoring_regions(twin, twin.with_hu(0 * z)))
    report_in(tmp_path, sections=[Outcome("default", "ours", sections)], largest_mb=0.001)
    assert np.unique(mp.comparison_figure(tmp_path, slice=25).axes[1].images[0].get_array()).tolist() == [25]
    shutil.rmtree(tmp_path / "report-cases")
    with pytest.raises(mp.MarpipeError, match=r"1\.js is missing"):
        mp.comparison_figure(tmp_path)


def test_runs_that_lack_something_say_so(tmp_path):
    with pytest.raises(mp.MarpipeError, match=r"no report\.html"):
        mp.export_run(tmp_path)
    (tmp_path / "report.html").write_text("<h1>From an earlier release</h1>")
    with pytest.raises(mp.MarpipeError, match=r"older marpipe\. Make a new run to export with: marpipe run"):
        mp.export_run(tmp_path)
    report_in(tmp_path, overwrite=True)
    with pytest.raises(mp.MarpipeError, match="nothing to export"):
        mp.export_run(tmp_path)
    report_in(tmp_path, [table_of_names()], overwrite=True)
    with pytest.raises(mp.MarpipeError, match="no volumes to draw"):
        mp.export_run(tmp_path, slice=3)
    assert mp.export_run(tmp_path) == [tmp_path / "export/tables.tex", tmp_path / "export/tables.md"]


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown([table_of_names()]))
    parts = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert parts[3:9:2] == [[("text", name.replace("\n", " "))] for name in NAMES]


def test_names_stay_text_in_latex():
    escaped = r"{[}a{]}\_b \& 50\% \textbackslash{}input\{x\} \#1 \$2 \textasciitilde{}\textasciicircum{} & "
    assert escaped in as_latex([table_of_names()])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_a_wide_table_compiles_and_fits_the_page(tmp_path):
    body = as_latex([table_of_names(columns=9)])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    assert done.returncode == 0 and b"Overfull" not in done.stdout
    assert body.count(r"\textbf{$-$1.5}") == 9
