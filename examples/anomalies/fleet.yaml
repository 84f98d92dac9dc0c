training:
  data: data  # a folder of CSV files, with normal readings and no label
  target: anomalies
  false_alarms: 0.01
  partition: {scheme: natural, by: file}
  rounds: 5
  epochs: 2
  learning_rate: 0.01
