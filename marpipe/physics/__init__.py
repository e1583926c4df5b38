"""Materials, spectra, scatter and the detector: one model, for simulating and for fitting."""
