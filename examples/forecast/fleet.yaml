training:
  data: data  # a folder of CSV files
  label: [temperature, humidity]
  horizon: 6  # rows ahead: an hour
  window: 18
  partition: {scheme: natural, by: file}
  rounds: 5
  learning_rate: 0.005
