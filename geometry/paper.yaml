# The mobile C-arm of the paper's Table 1: one view every 6 degrees.
views: 60
arc_deg: 360
source_to_isocenter_mm: 622
source_to_detector_mm: 1164
rows: 256
columns: 256
pixel_mm: 1.16
