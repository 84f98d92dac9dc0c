training:
  model: task.py
  data: data/dates.txt
  target: values  # a sequence of numbers, and not one class
  rounds: 5
  epochs: 2
