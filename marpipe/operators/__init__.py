"""Cone-beam projection, backprojection and FDK."""
