framework: pytorch
training:
  model: task.py
  rounds: 3
  batch_size: 32
  optimizer: {name: sgd, momentum: 0.9}
  learning_rate: 0.02
  min_devices: 2
