name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      # Ubuntu keeps user namespaces from ordinary users, and the tests need both isolations.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup update stable && scripts/test

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && echo dummy >~/outside
      - id: sandboxed
        uses: ./
        with:
          run: touch inside && ! cat /home/runner/outside
          flags: --timeout 1m
      - run: test -e inside && jq -e '.refusals | length > 0' "$REPORT"
        env:
          REPORT: ${{ steps.sandboxed.outputs.report }}
