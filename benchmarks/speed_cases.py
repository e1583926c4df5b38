"""What speed.py calls each stage with. A case is named after its stage, and then after what sets it apart."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from speed_inputs import AIR_COUNTS, Inputs
from speed_peers import write_images

import marpipe as mp

Case = Callable[[Inputs], dict[str, Any]]

VOLUME_FORMATS = (".nii", ".nii.gz", ".nrrd", ".mha", ".tif", "")  # no suffix is a DICOM folder
SCAN_FORMATS = (".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".h5", ".npz", ".npy")
IMAGE_FORMATS = (".tif", ".png", ".dcm")
GEOMETRY_FORMATS = (".yaml", ".txt", ".npy")
MESH_FORMATS = (".stl", ".obj", ".ply")


def _to_fill(given: Inputs, **settings: Any) -> dict[str, Any]:
    return {"scan": given.scan, "trace": given.trace, **settings}


def _to_score(given: Inputs) -> dict[str, Any]:
    return {"volume": given.volume, "reference": given.twin, "regions": given.regions, "restored": given.volume}


def _to_summarize(given: Inputs, **settings: Any) -> dict[str, Any]:
    return {"scores": given.scores, "run": given.run, **settings}


def _to_report(given: Inputs) -> dict[str, Any]:
    figures = given.in_every_branch(mp.picture_volume(**_to_score(given)))
    sections = given.in_every_branch(mp.cut_sections(**_to_score(given)))
    return {"run": given.run, "figures": figures, "sections": sections}


def _to_export(given: Inputs) -> dict[str, Any]:
    simulation = mp.Simulation(given.scan, given.clean, given.clean, given.trace, given.implants)
    volumes = {"corrupted": given.volume, "truth": given.twin, "metal": given.metal}
    return {"simulation": simulation, **volumes, "path": given.out / "pair.npz"}


def _correction(given: Inputs) -> mp.Correction:
    return mp.Correction(given.trace, given.clean, given.volume, given.twin, given.twin, (), given.twin)


def _file(given: Inputs, name: str, write: Callable[[Path], object]) -> Path:
    """An input file, written once."""
    if not (path := given.folder / name).exists():
        write(path)
    return path


def volume_file(given: Inputs, suffix: str) -> Path:
    return _file(given, f"volume{suffix}", partial(mp.write_volume, given.volume))


def scan_file(given: Inputs, suffix: str) -> Path:
    return _file(given, f"scan{suffix}", partial(mp.write_projections, given.scan))


def geometry_file(given: Inputs, suffix: str) -> Path:
    return _file(given, f"geometry{suffix}", partial(mp.write_geometry, given.geometry))


def image_folder(given: Inputs, suffix: str) -> Path:
    return _file(given, f"images-{suffix[1:]}", partial(write_images, given.counts, suffix))


def _mesh_file(given: Inputs, suffix: str) -> Path:
    import trimesh

    return _file(given, f"mesh{suffix}", trimesh.Trimesh(**trimesh.triangles.to_kwargs(given.mesh.triangles_mm)).export)


def _formats(stage: str, suffixes: tuple[str, ...], case: Callable[[Inputs, str], dict[str, Any]]) -> dict[str, Case]:
    return {f"{stage} {suffix or '.dcm'}": lambda given, suffix=suffix: case(given, suffix) for suffix in suffixes}


_COUNTS = {"values": "counts", "air": AIR_COUNTS}

FILES: dict[str, Case] = {
    **_formats("read_volume", VOLUME_FORMATS, lambda i, suffix: {"path": volume_file(i, suffix)}),
    **_formats("write_volume", VOLUME_FORMATS, lambda i, suffix: {"volume": i.volume, "path": i.out / f"v{suffix}"}),
    **_formats("read_projections", SCAN_FORMATS, lambda i, suffix: {"path": scan_file(i, suffix)}),
    **_formats("write_projections", SCAN_FORMATS, lambda i, suffix: {"scan": i.scan, "path": i.out / f"s{suffix}"}),
    **_formats(
        "load_scan",
        IMAGE_FORMATS,
        lambda i, suffix: {"path": image_folder(i, suffix), "geometry": i.geometry} | _COUNTS,
    ),
    **_formats(
        "read_geometry",
        GEOMETRY_FORMATS,
        lambda i, suffix: {"source": geometry_file(i, suffix), "rows": i.size.rows, "columns": i.size.columns},
    ),
    **_formats(
        "write_geometry", GEOMETRY_FORMATS, lambda i, suffix: {"geometry": i.geometry, "path": i.out / f"g{suffix}"}
    ),
    **_formats("read_mesh", MESH_FORMATS, lambda i, suffix: {"path": _mesh_file(i, suffix)}),
    "read_trace": lambda i: {"path": _file(i, "trace.npy", partial(mp.write_trace, i.trace)), "scan": i.scan},
    "write_trace": lambda i: {"trace": i.trace, "path": i.out / "trace.npy"},
    "read_metal_mask": lambda i: {"path": _file(i, "metal.nii", partial(mp.write_volume, i.metal)), "scan": i.scan},
    "read_images": lambda i: {"path": image_folder(i, ".tif")},
    "import_projections": lambda i: {"scan": i.scan, "path": scan_file(i, ".npy")},
    "import_volume": lambda i: {"like": i.twin, "path": _file(i, "hu.npy", partial(np.save, arr=i.volume.numpy()))},
    "export_pair": _to_export,
}

LIGHT: dict[str, Case] = {
    "circular_geometry": lambda i: {"views": i.size.views, **i.detector},
    "thin_geometry": lambda i: {"geometry": i.geometry, "every_view": 2, "bin_pixels": 2},
    "describe_geometry": lambda i: {"geometry": i.geometry},
    "draw_geometry": lambda i: {"geometry": i.geometry, "path": i.out / "orbit.png"},
    "orient_images": lambda i: {"images": i.images, "turn_deg": 90},
    "make_scan": lambda i: {"images": i.images, "geometry": i.geometry} | _COUNTS,
    "check_geometry": lambda i: {"scan": i.scan},
    "calibrate": lambda i: {"scan": i.scan},
    "knee_phantom": lambda i: {"spacing_mm": i.size.anatomy_mm},
    "prepare_limb": lambda i: {"volume": i.volume, "spacing_mm": i.size.anatomy_mm},
    "load_knee": lambda i: {"ct": volume_file(i, ".nii"), "spacing_mm": i.size.anatomy_mm},
    "prepare_anatomy": lambda i: {"volume": i.volume, "spacing_mm": i.size.anatomy_mm},
    "load_anatomy": lambda i: {"ct": volume_file(i, ".nii"), "spacing_mm": i.size.anatomy_mm},
    "texture_bone": lambda i: {"volume": i.knee},
    "pose_volume": lambda i: {"volume": i.volume, "turn_deg": 25, "shape": i.volume.shape},
    "place_implants": lambda i: {"volume": i.knee},
    "place_implants_covering": lambda i: {"volume": i.knee, "geometry": i.geometry},
    "place_mesh": lambda i: {"mesh": i.mesh},
    "implants_from_labels": lambda i: {"labels": i.metal.with_hu(i.metal.hu.ceil()), "materials": {1: "steel"}},
    "cut_gap": lambda i: {"volume": i.knee, "implants": i.implants},
    "cut_fracture": lambda i: {"volume": i.knee, "implants": i.implants},
    "implant_mask": lambda i: {"implants": i.implants, "like": i.twin},
    "metal_trace": lambda i: {"implants": i.implants, "geometry": i.geometry},
    "real_rays": lambda i: {
        "volume": mp.Volume(i.twin.hu, i.twin.spacing_mm, real_z_mm=(-30, 30)),
        "geometry": i.geometry,
    },
    "add_noise": lambda i: {"scan": i.clean, "electronic_noise": 5},
    "band_mask": lambda i: {"geometry": i.geometry},
    "circle_mask": lambda i: {"geometry": i.geometry, "diameter_pixels": (20, 50)},
    "restrict_trace": lambda i: {"trace": i.trace, "within": i.trace},
    "widen_trace": lambda i: {"trace": i.trace, "margin_pixels": 2},
    "inpaint_linear": _to_fill,
    "pick_views": lambda i: {"scans": [i.scan, i.clean], "every": 2},
    "pick_traces": lambda i: {"traces": [i.trace, i.trace], "every": 2},
    "scoring_regions": lambda i: {"reference": i.twin, "metal": i.metal},
    "score_trace": lambda i: {"trace": i.trace, "reference": i.trace},
    "score_projections": lambda i: {"filled": i.scan, "reference": i.clean, "trace": i.trace},
    "score_delivered": lambda i: {
        "volume": i.volume,
        "reference": i.twin,
        "regions": i.regions,
        "implants": i.implants,
    },
    "score_over_baseline": lambda i: {"scores": i.scores[0].value, "baselines": [i.scores[1].value]},
    "score_volume": _to_score,
    "score_volume whole": lambda i: {"volume": i.volume, "reference": i.twin},
    "picture_trace": lambda i: _to_fill(i, reference=i.trace),
    "picture_projections": lambda i: {"filled": i.scan, "reference": i.clean, "trace": i.trace},
    "picture_volume": _to_score,
    "cut_sections": _to_score,
    "describe_setting": lambda i: {"geometry": i.geometry},
    "rank_variants": _to_summarize,
    "tabulate_masks": lambda i: {"scores": i.scores},
    "tabulate_sweep": partial(_to_summarize, rows="steps", columns="snr"),
    "write_metrics": _to_summarize,
    "write_statistics": _to_summarize,
    "index_pairs": lambda i: {"pairs": i.in_every_branch(i.out / "pair.npz"), "run": i.run},
    "write_report": _to_report,
    "write_correction_report": lambda i: {"correction": _correction(i), "scan": i.scan, "path": i.out / "report.html"},
}

# Each of these projects, reconstructs, solves or runs a network.
HEAVY: dict[str, Case] = {
    "project": lambda i: {"volume": i.volume, "geometry": i.geometry},
    "backproject": lambda i: {"scan": i.scan},
    "fdk": lambda i: {"scan": i.scan},
    "mbir": _to_fill,
    "simulate_scan": lambda i: {"volume": i.knee, "implants": i.implants, "geometry": i.geometry},
    "project_posed": lambda i: {"knee": i.knee, "geometry": i.geometry},
    "segment_threshold": lambda i: {"scan": i.scan},
    "segment_learned": lambda i: {"scan": i.scan},
    "remove_halo": _to_fill,
    "restore_metal": lambda i: {"volume": i.twin, "uncorrected": i.volume, "trace": i.trace},
    "blend_frequencies": lambda i: {"volume": i.twin, "uncorrected": i.volume, "trace": i.trace},
    "inpaint_biharmonic": _to_fill,
    "inpaint_nmar": _to_fill,
    "inpaint_mpn": _to_fill,
    "multiview_prior": _to_fill,
    "inpaint_prior": _to_fill,
    "inpaint_score": _to_fill,
    "fill_metal": _to_fill,
    "correct": lambda i: {"scan": i.scan},
    "correction_steps": lambda i: {"scan": i.scan},
    "correct_volume": lambda i: {"ct": i.volume},
    "volume_correction_steps": lambda i: {"ct": i.volume},
    "inpaint_score_samples": partial(_to_fill, samples=1, steps=2),
    "inpaint_score_pc": partial(_to_fill, steps=2),
}

GROUPS = {"files": FILES, "light": LIGHT, "heavy": HEAVY}

# The commands that are no call of one stage.
COMMANDS: dict[str, Callable[[Inputs], list[object]]] = {
    "--help": lambda i: ["--help"],
    "check": lambda i: ["check", "compare"],
    "stages": lambda i: ["stages"],
    "schema": lambda i: ["schema"],
    "init": lambda i: ["init"],
    "geometry": lambda i: ["geometry", geometry_file(i, ".yaml")],
    "calibrate": lambda i: ["calibrate", scan_file(i, ".npz")],
    "pack": lambda i: ["pack", volume_file(i, ".nii"), "--out", "knee.npz"],
    "reconstruct": lambda i: ["reconstruct", scan_file(i, ".npz"), "--out", "volume.nii"],
    "correct": lambda i: ["correct", scan_file(i, ".npz"), "--out", "volume.nii"],
}
