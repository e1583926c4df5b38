# The shipped weights that find the metal in a CT and guess its tissue.
model: ct_prior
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
network: {widths: [16, 32, 48, 64, 64], blocks: [1, 1, 1, 1, 1]}
examples:
  count: 16000
  validation_count: 256
  side_pixels: 192
  phantom_share: 0.28
  repeats: {"knee*": 3, "head*": 16, "chest*": 6, "hip*": 2, "pelvis*": 4}
schedule: {minutes: 3, batch: 32, learning_rate: 0.005, weight_decay: 0.05}
on_cpu:                     # as for the shipped file
  examples.count: 8600
  examples.side_pixels: 128
  examples.voxel_mm: 0.75
  examples.most_views: 160
  schedule: {minutes: 34, batch: 12, learning_rate: 0.005, weight_decay: 0.05}
