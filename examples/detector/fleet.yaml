framework: pytorch
training:
  model: task.py
  data: data
  rounds: 8
  epochs: 2
  batch_size: 16
  learning_rate: 0.005
