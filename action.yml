name: holdpen
description: Run a command in a sandbox, under a policy, and put what it did into the job's summary

inputs:
  run:
    description: The lines to run, with bash
    required: true
  policy:
    description: A policy file
    default: ""
  flags:
    description: More flags of `holdpen run`, such as `--profile npm --timeout 20m`; quotes work as in a shell
    default: ""
  working-directory:
    description: The project's folder, which the command may write
    default: .
  binary:
    description: A holdpen program to use; without one, it is built from this action's own source
    default: ""

outputs:
  report:
    description: The path of the report, in JSON
    value: ${{ steps.run.outputs.report }}

runs:
  using: composite
  steps:
    # The inputs go through variables, so that none becomes a part of the script.
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_BINARY: ${{ inputs.binary }}
      run: '"$GITHUB_ACTION_PATH/packaging/action/run"'
