"""DICOM: CT series in and out, and projections in."""
