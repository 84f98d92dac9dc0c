framework: pytorch
training:
  model: task.py
  rounds: 3
