"""Biharmonic interpolation of masked images, on the CPU and the GPU."""
