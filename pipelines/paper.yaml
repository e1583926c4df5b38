description: >-
  Table 3 and Figures 3 and 4 of Mei, Fan and Maier, on 300 noise-free views of two knees in five poses, in the paper's
  geometry. Circles and bands are filled from one view, except by "prior", which always uses the other views. "score"
  runs without its self-check.

parameters:
  cts: null                         # the folder with knee_sts047.nii.gz and knee_sts028.nii.gz; null gives phantoms
  steps: {cpu: 50, cuda: 1000}      # of the paper's sampler
  sampler_every: {cpu: 10, cuda: 1} # the sampler fills one view in this many
  # Set by the cases and variants.
  ct: null
  joint_slice: null
  phantom: 0
  seed: 0
  kind: metal
  use_prior: true
  every: 1

steps:
  geometry: {stage: read_geometry, source: paper}
  knee:     {stage: load_knee, ct: $ct, joint_slice: $joint_slice, seed: $phantom}
  posed:    {stage: project_posed, knee: $knee, geometry: $geometry, seed: $seed}

  scan:     {stage: pick_views, scans: [$posed.truth], every: $every}
  truth:    {stage: pick_views, scans: [$posed.truth], every: $every}
  trace:    {stage: pick_traces, traces: [$posed.metal], every: $every}
  real:     {stage: pick_traces, traces: [$posed.real], every: $every}

  baseline: {stage: inpaint_linear, scan: $scan, trace: $trace}
  filled:   {stage: inpaint_linear, scan: $scan, trace: $trace}
  scores:
    {stage: score_projections, filled: $filled, reference: $truth, trace: $trace, baseline: $baseline, within: $real, region: $kind}
  view:     {stage: picture_projections, filled: $filled, reference: $truth, trace: $trace, difference: 0.1}
  setting:  {stage: describe_setting, geometry: $geometry, ct: $ct, steps: $steps, every_view: $every}

cases:
  # A seed fixes the pose and the masks. These were chosen before any tuning, and must stay.
  - pose1: {seed: 1, ct: $cts/knee_sts047.nii.gz, joint_slice: 13, phantom: 47}
    pose2: {seed: 2, ct: $cts/knee_sts047.nii.gz, joint_slice: 13, phantom: 47}
    pose3: {seed: 3, ct: $cts/knee_sts047.nii.gz, joint_slice: 13, phantom: 47}
    pose4: {seed: 4, ct: $cts/knee_sts028.nii.gz, joint_slice: 49, phantom: 28}
    pose5: {seed: 5, ct: $cts/knee_sts028.nii.gz, joint_slice: 49, phantom: 28}
  - metal: {}
    noisy_metal:
      kind: noisy_metal
      noisy: {stage: add_noise, scan: $posed.truth, photons: 1e5, seed: $seed}
      scan: {scans: [$noisy]}
    circle:
      kind: circle
      use_prior: false
      mask: {stage: circle_mask, geometry: $geometry, within: $posed.real, seed: $seed}
      trace: {traces: [$mask]}
    horizontal:
      kind: horizontal
      use_prior: false
      mask: {stage: band_mask, geometry: $geometry, within: $posed.real, direction: horizontal, seed: $seed}
      trace: {traces: [$mask]}
    vertical:
      kind: vertical
      use_prior: false
      mask: {stage: band_mask, geometry: $geometry, within: $posed.real, direction: vertical, seed: $seed}
      trace: {traces: [$mask]}

variants:
  linear: {}
  biharmonic: {filled: {stage: inpaint_biharmonic}}
  mpn:        {filled: {stage: inpaint_mpn}}
  score_pc:   {filled: {stage: inpaint_score_pc, steps: $steps, snr: 0.4, seed: $seed}, every: $sampler_every}
  prior:      {filled: {stage: inpaint_prior}}
  score:      {filled: {stage: inpaint_score, prior: $use_prior, self_check: false}}

summary:
  tables:
    stage: tabulate_masks
    scores: $scores
    published:
      mpn:      {metal: 0.81, circle: 0.56, horizontal: 1.36, vertical: 1.13}
      score_pc: {metal: 0.48, circle: 0.37, horizontal: 0.64, vertical: 0.55}
  metrics: {stage: write_metrics, scores: $scores, run: $run}
  report:
    stage: write_report
    run: $run
    tables: $tables
    figures: $view
    notes: $setting
    cases: [pose1/metal, pose2/metal, pose4/metal, pose1/circle, pose2/horizontal, pose4/vertical]
