name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tests install the last release from git history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Allow the network namespaces in which Ray and Chromium run
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Make room for the lab
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - name: Fetch the base images, which the tests never do
        run: |
          for image in debian:trixie-slim python:3.6-slim; do
            docker pull --quiet "$image"
          done
      - name: Build the stand-in for JetPack 4's PyTorch
        run: docker buildx build --load -f tests/lab/pytorch_base.Dockerfile -t meadow-test/l4t-pytorch:r32 docker
      - name: Install the programs that the tests start
        run: sudo env PATH="$PATH" .ci/install-programs nginx prometheus
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install the programs that the tests start
        run: brew install nginx prometheus
      - name: Test what needs no Docker
        run: make test ARGS="-m 'not slow and not docker'"
