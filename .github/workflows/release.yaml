# Builds, signs and publishes the images and charts. This workflow at a version tag is the signer of official images,
# and the charts carry that identity, so the file's name is part of it.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    container:
      image: golang:1-bookworm # .ci/run expects Debian, root, Python and Go
      options: --privileged # for the lanes that run containers and nodes
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade test takes the last release from the history
          persist-credentials: false

      - name: Run the checks and every test lane
        run: |
          git config --global --add safe.directory "$PWD"
          apt-get update -qq && apt-get install -y -qq python3-venv
          .ci/run

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 120 # the arm64 images are built under emulation
    permissions:
      contents: read
      packages: write
      id-token: write # for keyless signing
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Name the registry
        run: echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      - name: Check the tag and stamp the charts
        shell: python
        run: |
          import json, os, re, sys
          from pathlib import Path

          env = os.environ
          version = env["GITHUB_REF_NAME"].removeprefix("v")
          stated = {Path("operator/legation/__init__.py"): [f'__version__ = "{version}"']}
          for chart in Path("charts").glob("*/Chart.yaml"):
              stated[chart] = [f"version: {version}", f"appVersion: {version}"]
          for path, lines in stated.items():
              if not set(lines) <= set(path.read_text().splitlines()):
                  sys.exit(f"{path} is not at version {version}; change it, or tag the version that it has")

          def stamp(path, block, key, value, old=".*"):
              line = rf"^({block}:\n(?:(?:  .*)?\n)*?  {key}:) {old}$"
              text, count = re.subn(line, lambda found: f"{found[1]} {json.dumps(value)}", path.read_text(), flags=re.M)
              path.write_text(text)
              return count

          for values in Path("charts").glob("*/values.yaml"):
              stamp(values, "image", "repository", f"{env['REGISTRY']}/legation", old="legation")

          workflow = f"{env['GITHUB_SERVER_URL']}/{env['GITHUB_WORKFLOW_REF'].partition('@')[0]}"
          official = {
              "registry": env["REGISTRY"],
              "identity": re.escape(workflow) + r"@refs/tags/v[0-9]+\.[0-9]+\.[0-9]+[-.0-9A-Za-z]*",
              "issuer": "https://token.actions.githubusercontent.com",
          }
          for key, value in official.items():
              if stamp(Path("charts/legation/values.yaml"), "official", key, value) != 1:
                  sys.exit(f"charts/legation/values.yaml has no official.{key}")

      - name: Install the tools
        run: |
          make install
          .venv/bin/python -c 'from legation.sandbox import programs as p; print(p.cosign().parent)' >>"$GITHUB_PATH"
          echo "TOOLS=$(.venv/bin/legation sandbox programs)" >>"$GITHUB_ENV"

      - name: Install the emulator for arm64
        run: sudo apt-get update && sudo apt-get install --yes qemu-user-static

      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      - name: Build, sign and publish
        run: make images push REGISTRY="$REGISTRY" PLATFORMS=linux/amd64,linux/arm64 COSIGN_KEYLESS=1

      - name: Sign the charts
        run: |
          for folder in charts/*; do
            chart=$REGISTRY/charts/${folder##*/}
            digest=$("$TOOLS/crane" digest "$chart:${GITHUB_REF_NAME#v}")
            cosign sign --yes "$chart@$digest"
          done
