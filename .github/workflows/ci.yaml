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
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
        - {name: lint, command: make lint && target/tools/bin/cargo-deny check advisories}
        - {name: test, command: SIMULATOR_SEEDS=2000 make test}
        - {name: long, command: "make test-full ARGS='-- --ignored'"}
        - {name: versions, command: make test-versions}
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

  publish:
    if: github.event_name == 'push'
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ghcr.io
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    # No tag is ever moved: nodes keep an image that they have, and would run node-side code of mixed versions.
    - name: Name the image
      run: |
        tag=sha-${GITHUB_SHA::12}
        if [[ $GITHUB_REF_TYPE == tag ]]; then
          tag=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
          [[ $GITHUB_REF_NAME == "v$tag" ]] || { echo "::error::Cargo.toml has version $tag"; exit 1; }
        fi
        printf 'IMAGE=%s\nTAG=%s\n' "$REGISTRY/${GITHUB_REPOSITORY,,}" "$tag" >>"$GITHUB_ENV"
    - name: Build the image, and see that it runs
      run: |
        docker build --tag "$IMAGE:$TAG" \
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
          --label "org.opencontainers.image.revision=$GITHUB_SHA" .
        docker run --rm "$IMAGE:$TAG" --version
    - name: Publish the image
      env:
        TOKEN: ${{ secrets.GITHUB_TOKEN }}
      run: |
        docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        docker push "$IMAGE:$TAG"
    - name: Publish the chart, with that image as its default
      if: github.ref_type == 'tag'
      run: |
        scripts/get-tools helm
        sed -i "s|^  repository: .*|  repository: $IMAGE|; s|^  tag: .*|  tag: \"$TAG\"|" charts/static-pod-operator/values.yaml
        target/tools/bin/helm package charts/static-pod-operator
        target/tools/bin/helm push "static-pod-operator-$TAG.tgz" "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
