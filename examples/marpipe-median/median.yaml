extends: demo
variants:
  median: {filled: {stage: inpaint_median}}
