# The shipped weights that give the metal its shape in `correct`. They were trained on a CPU.
model: shape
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
network: {widths: [16, 32, 48, 64], blocks: [1, 1, 1, 1]}
examples:
  count: 4000
  validation_count: 32
  side_pixels: 48
  most_views: 180
  phantom_share: 0.25
  repeats: {"knee*": 5, "head*": 14, "chest*": 8, "shin*": 2}
schedule: {minutes: 9, batch: 4, learning_rate: 0.008, piece_minutes: 9}
on_cpu:
  schedule.minutes: 57
