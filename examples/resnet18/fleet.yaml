# fleet import model.safetensors --new fc && fleet local --from imported.weights.h5
training:
  model: task.py
  data: data  # a folder of images for each class, as ../mobilenet/make_data.py writes
  rounds: 3
  batch_size: 16
  learning_rate: 0.0001
