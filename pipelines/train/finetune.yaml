# Adapt shipped weights to your own data: marpipe train finetune --set data=FOLDER
model: score
data: null
start_from: shipped
examples: {count: 8000, phantom_share: 0}
schedule: {minutes: 3, learning_rate: 0.001}
