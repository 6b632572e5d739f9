name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include:
        - {name: lint, command: make lint && target/tools/bin/cargo-deny check advisories}
        - {name: test, command: SIMULATOR_SEEDS=2000 make test}
        - {name: long, command: "make test-full ARGS='-- --ignored'"}
        - {name: matrix, command: make test-matrix}
        - {name: install, command: scripts/check-package --install}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        # Cargo cannot install from a shallow clone, and the upgrade test builds an earlier commit.
        fetch-depth: 0
    - name: Install the oldest Rust that is supported
      run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
    - uses: Swatinem/rust-cache@v2
      with:
        key: ${{ matrix.name }}
    - run: ${{ matrix.command }}

  binaries:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      matrix:
        include:
        - {platform: linux-amd64, target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
        - {platform: linux-arm64, target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
        - {platform: darwin-amd64, target: x86_64-apple-darwin, runner: macos-15-intel}
        - {platform: darwin-arm64, target: aarch64-apple-darwin, runner: macos-15}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - name: Install the oldest Rust that is supported
      run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
    - name: Build it, and see that it runs
      run: cargo run --profile dist --locked -- lint -f examples/web/web.yaml
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.platform }}
        path: target/${{ matrix.target }}/dist/static-pod-operator
        if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: [check, binaries]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ghcr.io
      HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
      GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/download-artifact@v5
      with:
        path: binaries
    - name: Log in to the registry
      run: |
        docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
    - name: Publish the commit's image
      if: github.ref_type == 'branch'
      run: |
        scripts/publish-image "$IMAGE:sha-${GITHUB_SHA::12}" \
          linux-amd64=binaries/linux-amd64/static-pod-operator linux-arm64=binaries/linux-arm64/static-pod-operator
    - name: Publish the release
      if: github.ref_type == 'tag'
      run: |
        version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
        [[ $GITHUB_REF_NAME == "v$version" ]] || { echo "::error::Cargo.toml has version $version"; exit 1; }
        pairs=()
        for folder in binaries/*; do pairs+=("${folder#*/}=$folder/static-pod-operator"); done
        CHARTS=oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts DOWNLOADS=$HOMEPAGE/releases/download/v$version \
          scripts/release published "${pairs[@]}"
        gh release create "v$version" published/* --verify-tag --notes-file CHANGELOG.md
