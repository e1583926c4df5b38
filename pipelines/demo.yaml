extends: compare
description: >-
  Every method on a small simulated scan of a knee phantom with implants, against the reconstruction of the metal-free
  twin. It is shrunk to run in minutes on two CPU cores; the pipeline "compare" is larger.

parameters:
  views: 181
  rows: 80
  columns: 128
  pixel_mm: 2.32
  anatomy_mm: 0.9
