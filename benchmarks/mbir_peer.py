"""mbirjax's side of mbir.py, for a Python that has it: `python mbir_peer.py CASES.npz RESULTS.npz`."""

import sys
import time

import mbirjax
import numpy as np


def main(source: str, target: str) -> None:
    given = np.load(source)
    sinograms, masks, pixel_mm = given["sinograms"], given["masks"], float(given["pixel_mm"])
    angles = np.linspace(0, 2 * np.pi, sinograms.shape[1], endpoint=False)
    model = mbirjax.ConeBeamModel(sinograms.shape[1:], angles, *given["distances_mm"].tolist())
    model.set_params(delta_det_row=pixel_mm, delta_det_channel=pixel_mm, axial_pad_fraction=1.0, verbose=0)
    model.auto_set_recon_geometry()
    volumes, seconds = [], []
    for case in 0, *range(len(sinograms)):  # the first call compiles
        np.random.seed(0)
        weights = np.exp(-sinograms[case] / 2) * ~masks[case]  # its own "transmission_root"
        start = time.process_time()
        volume, _ = model.recon(sinograms[case], weights=weights, logfile_path=None, print_logs=False)
        seconds.append(time.process_time() - start)
        volumes.append(np.asarray(volume).T)  # its axes are x, y, z
    np.savez(target, per_mm=volumes[1:], seconds=seconds[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])
