training:
  data: data  # a folder of WAV files for each class
  sample_rate: 8000
  clip_length: 0.5
  rounds: 5
  epochs: 2
  batch_size: 8
