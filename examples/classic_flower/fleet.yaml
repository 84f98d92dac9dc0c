training:
  model: task.py
  rounds: 3
  epochs: {1: 1, 2: 2}
  batch_size: 64
  min_devices: 2
