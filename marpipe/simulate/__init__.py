"""Phantoms, limbs, implants and the X-ray physics of a scan."""
