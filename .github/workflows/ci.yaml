# Tests every change, and publishes a release for a tag such as v1.2.3. The logic is in hack/, where it can be run by hand.
name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7
        # The upgrade test builds the last release from history.
        with: {fetch-depth: 0, persist-credentials: false}
      - run: hack/release/github prepare
      - run: hack/lint
      - run: hack/generate --check
      - run: hack/check-docs
      - run: hack/test
      - run: hack/upgrade

  package:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      PROFILE: ${{ github.ref_type == 'tag' && 'release' || 'quick' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7
        with: {persist-credentials: false}
      - run: hack/release/github prepare
      - run: hack/images
      - run: hack/dist
      # The Arm runner has no conda to install cosign with.
      - run: hack/release/test
        if: runner.arch == 'X64'
      - run: hack/release/package
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        if: github.ref_type == 'tag'
        with:
          name: package-${{ runner.arch }}
          path: target/publish
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # The release's page.
      packages: write # The images and the chart.
      id-token: write # The identity that signs them.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7
        with: {persist-credentials: false}
      - run: hack/release/github prepare
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8
        with: {pattern: "package-*", path: target/publish, merge-multiple: true}
      - run: hack/release/publish "ghcr.io/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME"
        env:
          REGISTRY_USER: ${{ github.actor }}
          REGISTRY_PASSWORD: ${{ github.token }}
      - run: hack/release/github announce "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
