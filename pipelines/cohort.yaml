description: >-
  Twenty simulated scans of two knees, with every implant family and metal, at 360 views, 110 kV and 1e5 photons with
  all effects on. Each method is scored against FDK of the metal-free twin, before the metal is put back.

parameters:
  cts: null                         # the folder with knee_sts047.nii.gz and knee_sts028.nii.gz; null gives phantoms
  # Set by the cases.
  ct: null
  joint_slice: null
  patient: 0
  seed: 0

steps:
  geometry: {stage: read_geometry, source: paper-dense}
  knee:     {stage: load_knee, ct: $ct, joint_slice: $joint_slice, seed: $patient, spacing_mm: 0.5}
  implants: {stage: place_implants, volume: $knee, seed: $seed, wires: 0, screws: 0, plates: 0}
  measured: {stage: simulate_scan, volume: $knee, implants: $implants, geometry: $geometry, kv: 110, photons: 1e5, seed: $seed}

  trace:    {stage: segment_threshold, scan: $measured.scan}
  filled:   {stage: inpaint_linear, scan: $measured.scan, trace: $trace}
  volume:   {stage: fdk, scan: $filled}

  twin:       {stage: fdk, scan: $measured.twin}
  true_metal: {stage: implant_mask, implants: $implants, like: $twin}
  regions:    {stage: scoring_regions, reference: $twin, metal: $true_metal, anatomy: $knee}

  volume_scores: {stage: score_volume, volume: $volume, reference: $twin, regions: $regions}

cases:
  # These were fixed before any tuning, and must stay.
  - sts047: {ct: $cts/knee_sts047.nii.gz, joint_slice: 13, patient: 47}
    sts028: {ct: $cts/knee_sts028.nii.gz, joint_slice: 49, patient: 28}
  - wires_steel:              {seed: 101, implants: {material: steel, wires: 3}}
    wires_beads_titanium:     {seed: 102, implants: {material: titanium, wires: 2, beads: 4}}
    screws_titanium:          {seed: 103, implants: {material: titanium, screws: 4}}
    screws_cobalt_chrome:     {seed: 104, implants: {material: cobalt_chrome, screws: 3}}
    plate_titanium:           {seed: 105, implants: {material: titanium, plates: 1, screws: 5}}
    plate_steel:              {seed: 106, implants: {material: steel, plates: 1, screws: 5}}
    plate_wires_mixed:        {seed: 107, implants: {material: mixed, plates: 1, screws: 4, wires: 2}}
    nail_titanium:            {seed: 108, implants: {material: titanium, nails: 1, screws: 2}}
    nail_steel:               {seed: 109, implants: {material: steel, nails: 1, screws: 2}}
    prosthesis_cobalt_chrome: {seed: 110, implants: {material: cobalt_chrome, prosthesis: true}}

variants:
  uncorrected: {filled: $measured.scan}
  linear: {}

summary:
  metrics: {stage: write_metrics, scores: $volume_scores, run: $run}
