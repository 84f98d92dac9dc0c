training:
  model: task.py
  data: data  # or the folder of LEAF's Shakespeare that holds train/ and test/
  partition: natural
  rounds: 5
  learning_rate: 0.02
