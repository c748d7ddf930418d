# A tag such as v1.2.3 becomes a release. Each night, the default branch's packages are kept as an artifact.
name: Packages

on:
  push:
    tags: ["v[0-9]*"]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the version comes from the tags
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
      - run: make test
      - run: make packages
      - name: Install, upgrade and remove them
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq rpm busybox-static logrotate
          go test -c -tags integration -o "$RUNNER_TEMP/packaging.test" ./packaging
          cd packaging
          sudo env PACKAGES="$GITHUB_WORKSPACE/dist" "$RUNNER_TEMP/packaging.test" -test.v -test.run '^TestIntegrationPackages'
      - name: Build and try the image
        run: |
          docker build --build-arg VERSION="$(packaging/version.sh)" -t sr .
          docker run --rm sr demo --for 3s
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
          retention-days: 14
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: packages
          path: dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease=${{ contains(github.ref_name, '-') }} dist/*
