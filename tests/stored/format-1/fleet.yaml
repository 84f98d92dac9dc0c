# Every section, as people write it.
format: 1
name: orchard
server:
  ssh: ops@gpu-box
  address: gpu-box.local:9443
  data: /data/validation
devices:
  nano-1: {ssh: jetson@nano-1.local, data: /data/cam, tags: [north], image: jetson, training: {gpu: auto}}
  pi-1: {ssh: "pi@pi-1.local:2222", data: ~/cam, training: {batch_size: 16}, models: /opt/models}
  zero-1: {ssh: pi@zero-1.local, data: /data/cam, role: evaluate}
training:
  model: cnn
  data: sample
  partition: {scheme: dirichlet, alpha: 0.3}
  image_size: [96, 128]
  rounds: 20
  epochs: {1: 1, 5: 2}
  batch_size: 128
  optimizer: {name: sgd, momentum: 0.9}
  learning_rate: 0.01
  strategy: {name: fedprox, mu: 0.1}
  fraction: 0.5
  min_devices: 2
  evaluate_every: 4
  compare_local: true
  deadline: 1h30m
  seed: 7
build:
  host: server
  network: host
  packages: [scipy]
  bases: {r36: "my/l4t-tensorflow:1"}
deploy: {parallel: 8, batch: 5, bandwidth: 20Mbit, gate: 10m}
