name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, processor: x86_64 }
          - { runner: ubuntu-24.04-arm, processor: aarch64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && scripts/package
      - run: target/${{ matrix.processor }}-unknown-linux-gnu/release/holdpen doctor
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.processor }}
          path: target/packages/*

  # These hosts run the Linux engine in Docker or WSL, so it lies beside their own program.
  elsewhere:
    needs: linux
    strategy:
      matrix:
        include:
          - { runner: macos-15, system: macos, processor: aarch64 }
          - { runner: macos-15-intel, system: macos, processor: x86_64 }
          - { runner: windows-2025, system: windows, processor: x86_64 }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: linux-${{ matrix.processor }}
          path: linux
      - run: rustup update stable && cargo build --release --locked -p holdpen
      - name: Pack it with the engine
        run: |
          name=holdpen-${GITHUB_REF_NAME#v}-${{ matrix.system }}-${{ matrix.processor }}
          mkdir "$name" packed
          tar -xzf linux/*.tar.gz -C "$name"
          mv "$name/holdpen" "$name/holdpen-linux"
          if [ "${{ matrix.system }}" = windows ]; then
            cp target/*/release/holdpen.exe "$name" && 7z a "packed/$name.zip" "$name"
          else
            cp target/*/release/holdpen "$name" && tar -czf "packed/$name.tar.gz" "$name"
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}-${{ matrix.processor }}
          path: packed/*

  draft:
    needs: [linux, elsewhere]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum holdpen* >SHA256SUMS && gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" ./*
        env:
          GH_TOKEN: ${{ github.token }}
