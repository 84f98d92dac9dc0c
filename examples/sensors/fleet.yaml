training:
  model: task.py
  data: data  # a folder of CSV files
  label: state
  window: 8
  partition: {scheme: natural, column: pump}
  rounds: 5
  learning_rate: 0.01
