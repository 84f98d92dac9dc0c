training:
  model: task.py
  data: data  # a folder of images for each class
  rounds: 3
  batch_size: 16
  learning_rate: 0.0003
