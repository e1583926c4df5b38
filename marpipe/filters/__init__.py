"""Blurs, morphology, boxes and binning."""
