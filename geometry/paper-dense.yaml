# The paper's C-arm with one view a degree. Its own 60 views streak even without metal.
views: 360
arc_deg: 360
source_to_isocenter_mm: 622
source_to_detector_mm: 1164
rows: 256
columns: 256
pixel_mm: 1.16
