description: >-
  Table 2 of Mei, Fan and Maier: the sampler's steps against the corrector's signal-to-noise ratio, on every tenth view
  of the metal masks of the pipeline "paper". The paper has 500, 1000 and 2000 steps; a CPU runs fewer by default.

parameters:
  cts: null   # the folder with knee_sts047.nii.gz and knee_sts028.nii.gz; null gives phantoms
  every: 10
  steps: 1000
  snr: 0.4

steps:
  # The scans of `paper`, in one stack, since a GPU needs about 30 views at once to be busy.
  geometry: {stage: read_geometry, source: paper}
  first:    {stage: load_knee, ct: $cts/knee_sts047.nii.gz, joint_slice: 13, seed: 47}
  second:   {stage: load_knee, ct: $cts/knee_sts028.nii.gz, joint_slice: 49, seed: 28}
  pose1:    {stage: project_posed, knee: $first, geometry: $geometry, seed: 1}
  pose2:    {stage: project_posed, knee: $first, geometry: $geometry, seed: 2}
  pose3:    {stage: project_posed, knee: $first, geometry: $geometry, seed: 3}
  pose4:    {stage: project_posed, knee: $second, geometry: $geometry, seed: 4}
  pose5:    {stage: project_posed, knee: $second, geometry: $geometry, seed: 5}
  truth:    {stage: pick_views, scans: [$pose1.truth, $pose2.truth, $pose3.truth, $pose4.truth, $pose5.truth], every: $every}
  trace:    {stage: pick_traces, traces: [$pose1.metal, $pose2.metal, $pose3.metal, $pose4.metal, $pose5.metal], every: $every}
  real:     {stage: pick_traces, traces: [$pose1.real, $pose2.real, $pose3.real, $pose4.real, $pose5.real], every: $every}

  baseline: {stage: inpaint_linear, scan: $truth, trace: $trace}
  filled:   {stage: inpaint_score_pc, scan: $truth, trace: $trace, steps: $steps, snr: $snr}
  scores:
    {stage: score_projections, filled: $filled, reference: $truth, trace: $trace, baseline: $baseline, within: $real, region: metal}
  view:     {stage: picture_projections, filled: $filled, reference: $truth, trace: $trace, difference: 0.1}
  setting:  {stage: describe_setting, geometry: $geometry, ct: $cts, every_view: $every}

variants:
  score_pc: {}

sweep:
  steps: {cpu: [15, 30, 60], cuda: [500, 1000, 2000]}
  snr: [0.2, 0.4, 0.6]

summary:
  tables:  {stage: tabulate_sweep, scores: $scores, run: $run, rows: snr, columns: steps}
  metrics: {stage: write_metrics, scores: $scores, run: $run}
  report:  {stage: write_report, run: $run, tables: $tables, figures: $view, notes: $setting}
