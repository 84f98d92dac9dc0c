# Runs the tests of what Meadow needs from Flower on Flower's newest release. Users get the locked version, so a
# failure here breaks nothing: it shows what the next upgrade must change.
name: Newest Flower

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  FLWR_TELEMETRY_ENABLED: "0"
  FLWR_DISABLE_UPDATE_CHECK: "1"
  FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION: "1"
  RAY_USAGE_STATS_ENABLED: "0"

jobs:
  contract:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Allow the network namespace in which Ray runs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the locked packages, then the newest Flower over them
        run: |
          pip install --quiet --no-deps --only-binary :all: -r locks/dev.txt
          pip install --quiet --no-deps --no-build-isolation --editable .
          pip install --quiet --upgrade --no-warn-conflicts 'flwr[simulation]'
          pip freeze | grep -E '^(flwr|ray)==' | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Run the contract tests
        run: >-
          pytest --continue-on-collection-errors
          tests/meadow/flower
          tests/meadow/server/test_preloaded_loop.py
          tests/meadow/strategies/test_arithmetic.py
          tests/meadow/test_node.py
          tests/system/test_simulate.py
          tests/system/test_stock_supernode.py
