"""Stacks of projection images, as scanners and other programs save them."""
