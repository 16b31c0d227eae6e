name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      # Homebrew's libomp runs only on the macOS that it was built for.
      - if: runner.os == 'macOS'
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: openmp
          create-args: llvm-openmp
          init-shell: none
      - if: runner.os == 'macOS'
        run: echo "OPENMP_PREFIX=$MAMBA_ROOT_PREFIX/envs/openmp" >> "$GITHUB_ENV"
      # The Windows runner has MinGW-w64's GCC on its path. Linux builds for glibc and for musl.
      - run: pipx run 'cibuildwheel>=3,<4' --output-dir dist
      - run: pipx run abi3audit --strict dist/*.whl
      - if: matrix.runner == 'ubuntu-24.04'
        run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist
