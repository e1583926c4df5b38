description: >-
  Simulates a C-arm scan of a knee with implants, finds the metal, fills its trace by each method, and compares the
  reconstructions with that of the metal-free twin.

parameters:
  ct: null                          # a CT file or DICOM folder; null gives a phantom
  seed: 0                           # the phantom, the implants, the noise and the sampler
  photons: 1e5
  steps: {cpu: 15, cuda: 1000}      # of the paper's sampler, which has 1000
  views: 301                        # an odd number, so that opposite views interleave
  rows: 128                         # the paper's detector, 256 x 256 pixels of 1.16 mm, takes nearly 3 times as long
  columns: 192
  pixel_mm: 1.55
  anatomy_mm: 0.6                   # the voxels of the simulated knee, finer than the reconstruction's

steps:
  geometry: {stage: circular_geometry, views: $views, rows: $rows, columns: $columns, pixel_mm: $pixel_mm}
  knee:     {stage: load_knee, ct: $ct, seed: $seed, spacing_mm: $anatomy_mm}
  implants: {stage: place_implants, volume: $knee, seed: $seed}
  measured: {stage: simulate_scan, volume: $knee, implants: $implants, geometry: $geometry, photons: $photons, seed: $seed}

  trace:    {stage: segment_threshold, scan: $measured.scan}
  plain:    {stage: fdk, scan: $measured.scan}
  filled:   {stage: inpaint_linear, scan: $measured.scan, trace: $trace}
  volume:   {stage: fdk, scan: $filled}
  restored: {stage: restore_metal, volume: $volume, uncorrected: $plain, trace: $trace}
  saved:    {stage: write_volume, volume: $restored, path: $out/volume.nii.gz}

  twin:       {stage: fdk, scan: $measured.twin}
  true_metal: {stage: implant_mask, implants: $implants, like: $twin}
  regions:    {stage: scoring_regions, reference: $twin, metal: $true_metal, anatomy: $knee}
  real:       {stage: real_rays, volume: $knee, geometry: $geometry}
  baseline:   {stage: inpaint_linear, scan: $measured.scan, trace: $trace}

  trace_scores:  {stage: score_trace, trace: $trace, reference: $measured.trace}
  volume_scores: {stage: score_volume, volume: $volume, reference: $twin, regions: $regions}
  view_scores:
    {stage: score_projections, filled: $filled, reference: $measured.clean, trace: $measured.trace, baseline: $baseline, within: $real}

  slices:     {stage: picture_volume, volume: $volume, reference: $twin, regions: $regions, restored: $restored}
  trace_view: {stage: picture_trace, scan: $measured.scan, trace: $trace, reference: $measured.trace}
  view:       {stage: picture_projections, filled: $filled, reference: $measured.clean, trace: $trace}
  setting:    {stage: describe_setting, geometry: $geometry, ct: $ct}

variants:
  uncorrected:
    filled: $measured.scan
    restored: $volume
    saved_twin: {stage: write_volume, volume: $twin, path: $out/twin.nii.gz}
  linear: {}
  biharmonic: {filled: {stage: inpaint_biharmonic}}
  nmar:       {filled: {stage: inpaint_nmar}}
  mpn:        {filled: {stage: inpaint_mpn}}
  score_pc:   {filled: {stage: inpaint_score_pc, steps: $steps, seed: $seed}, setting: {steps: $steps}}
  prior:      {filled: {stage: inpaint_prior}}
  score:      {filled: {stage: inpaint_score}}

summary:
  ranking: {stage: rank_variants, scores: [$volume_scores, $view_scores], run: $run}
  metrics: {stage: write_metrics, scores: [$volume_scores, $view_scores, $trace_scores], run: $run}
  report:
    stage: write_report
    run: $run
    tables: $ranking
    figures: [$slices, $trace_view, $view]
    notes: $setting
    headline: [uncorrected, score]
