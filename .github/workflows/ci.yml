name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests install Debian 12's packages. They trace the runner's kernel, so they need its
    # process ids, cgroups and devices.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --pid=host --cgroupns=host
      volumes:
        - /dev:/dev
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: .ci/run
