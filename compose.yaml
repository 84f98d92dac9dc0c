# A server and three devices on this machine. They train ./fleet.yaml's job, or else the default one.
#
#   docker compose up --exit-code-from server
#   MEADOW_ARGS="--set training.rounds=3" docker compose up
#   MEADOW_FRAMEWORK=pytorch docker compose up

x-build: &build
  context: .
  network: ${MEADOW_BUILD_NETWORK:-default}
  args:
    BASE: ${MEADOW_BASE:-debian:trixie-slim}
    FRAMEWORK: ${MEADOW_FRAMEWORK:-tensorflow}

x-service: &service
  pull_policy: build
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 5m, max-file: "2"}}

x-device: &device
  <<: *service
  build:
    <<: *build
    dockerfile: Dockerfile.client
  environment:
    no_proxy: server

services:
  server:
    <<: *service
    build:
      <<: *build
      dockerfile: Dockerfile.server
    entrypoint: [python, -m, fleet.cli.compose]
    command: ${MEADOW_ARGS:-}
    # The server starts as root only to become the owner of this folder.
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, KILL, SETGID, SETUID]
    working_dir: /checkout
    volumes: [".:/checkout", "server:/state", "shared:/shared", "roster:/roster:ro"]
    networks: [default, outside]

  device-1:
    <<: *device
    command: >-
      --server server:8443 --ca /shared/ca.crt --state /state
      --data /shared/data/device-1 --public-key /roster/device-1.pub
      --pins /shared/pins/device-1.json --start-ledger
    volumes: ["device-1:/state", "shared:/shared:ro", "roster:/roster"]

  device-2:
    <<: *device
    command: >-
      --server server:8443 --ca /shared/ca.crt --state /state
      --data /shared/data/device-2 --public-key /roster/device-2.pub
      --pins /shared/pins/device-2.json --start-ledger
    volumes: ["device-2:/state", "shared:/shared:ro", "roster:/roster"]

  device-3:
    <<: *device
    command: >-
      --server server:8443 --ca /shared/ca.crt --state /state
      --data /shared/data/device-3 --public-key /roster/device-3.pub
      --pins /shared/pins/device-3.json --start-ledger
    volumes: ["device-3:/state", "shared:/shared:ro", "roster:/roster"]

volumes:
  server: # the CA and the server's key
  shared: # the CA's certificate, and each device's pins and share of the data
  roster: # the devices' public keys
  device-1:
  device-2:
  device-3:

networks:
  default:
    internal: true
  outside: # for the server alone, which fetches a model's pretrained weights
    internal: ${MEADOW_OFFLINE:-false}
