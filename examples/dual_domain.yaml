extends: demo  # or compare, which is larger
parameters:
  weights: null  # the file that dual_domain.py wrote
variants:
  dual_domain:
    volume: {stage: dual_domain, scan: $measured.scan, trace: $trace, weights: $weights}
    filled: {stage: inpaint_prior, prior: $volume}  # the views that are scored are the volume's
