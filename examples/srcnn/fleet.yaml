training:
  model: task.py
  data: data/patches.h5
  inputs: blurred
  label: sharp
  rounds: 5
  batch_size: 8
