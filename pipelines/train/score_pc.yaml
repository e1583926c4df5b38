# The shipped weights of inpaint_score_pc.
model: score_pc
data: null                  # a pack from `marpipe pack`, or a folder of metal-free CTs
patient_pattern: "(sts[0-9]+|vhf|nlm|lidc[0-9]+)$" # the part of a file's name that identifies its patient; else the whole name
validation: [sts010, sts051]
credits:
  "*_sts[0-9][0-9][0-9]": >-
    Soft-tissue-Sarcoma collection, The Cancer Imaging Archive, CC BY 3.0. Vallières, Freeman, Skamene and El Naqa 2015,
    doi 10.7937/K9/TCIA.2015.7GO2GSKS and doi 10.1088/0031-9155/60/14/5471; Clark et al. 2013,
    doi 10.1007/s10278-013-9622-7. Cropped by Alex Zwanenburg for the IBSI.
  "*_vhf": Visible Human Female, courtesy of the U.S. National Library of Medicine.
  "*_nlm": A cadaver's head, courtesy of the U.S. National Library of Medicine.
  "*_lidc*": LIDC-IDRI, The Cancer Imaging Archive, CC BY 3.0. Armato et al. 2015, doi 10.7937/K9/TCIA.2015.LO9QL9SX.
network: {widths: [32, 64, 128, 128, 128], blocks: [1, 2, 2, 1, 1]}
examples: {count: 24000, uses: 24, repeats: {"knee*": 4}}
schedule: {minutes: 9, steps: 10368, batch: 64, learning_rate: 0.005, piece_minutes: 9}
on_cpu:
  network: {widths: [24, 32, 48], blocks: [1, 1, 1]}
  examples.count: 1100
  examples.uses: null
  examples.validation_count: 8
  examples.crop_pixels: 64
  examples.voxel_mm: 1.1
  examples.finest_pixel_mm: 0.9
  examples.most_views: 60
  schedule: {minutes: 27, steps: 8000, batch: 8, learning_rate: 0.006}
