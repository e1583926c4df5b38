# Adapt shipped weights to your own data: marpipe train finetune --set data=FOLDER
model: score
data: null
start_from: shipped
examples: {count: 8000, phantom_share: 0}
schedule: {minutes: 3, learning_rate: 0.001}
on_cpu:
  examples.count: 500
  examples.validation_count: 8
  examples.crop_pixels: 64
  examples.voxel_mm: 1.1
  examples.finest_pixel_mm: 0.9
  examples.most_views: 60
  schedule.batch: 8
