description: >-
  Corrects reconstructed CTs as `marpipe correct --volume` does, with a volume and a report for each case.
  For a folder of patients, add --cases 'ct=patients/*'.

parameters:
  ct: knee_sts047                   # a CT file or DICOM folder; this one, from `marpipe data fetch`, has no metal
  series: null                      # which one, where a folder holds several
  output: corrected                 # a folder for DICOM, or a file such as corrected.nii.gz
  keep_study: false                 # true writes into each source's study, and so names the patients

steps:
  original:   {stage: read_volume, path: $ct, series: $series, resample: false}
  correction: {stage: volume_correction_steps, ct: $original}
  notes:      $correction.notes
  saved:      {stage: write_volume, volume: $correction.volume, path: $out/$output, keep_study: $keep_study}
  report:     {stage: write_correction_report, correction: $correction, scan: null, path: $out/report.html}

summary:
  index: {stage: index_volumes, volumes: $saved, notes: $notes, run: $run}
