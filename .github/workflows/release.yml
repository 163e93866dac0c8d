name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        include:
          - { target: linux-x64, runner: ubuntu-24.04 }
          - { target: linux-arm64, runner: ubuntu-24.04-arm }
          - { target: linux-x64-musl, runner: ubuntu-24.04 }
          - { target: linux-arm64-musl, runner: ubuntu-24.04-arm }
          - { target: darwin-x64, runner: macos-15-intel }
          - { target: darwin-arm64, runner: macos-15 }
          - { target: windows-x64, runner: windows-2025 }
          - { target: windows-arm64, runner: windows-11-arm }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: npm ci
      - name: Build
        run: npm run build -- --release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" "$TARGET"
      - name: Launch it on its own system
        run: |
          mkdir unpacked
          tar -xzf "dist/release/happy-mcp-server-$TARGET.tar.gz" -C unpacked
          launch() {
            if [[ $TARGET == *-musl ]]; then
              docker run --rm -i -v "$PWD/unpacked:/unpacked" alpine \
                sh -c 'apk add -q libstdc++ >&2 && exec /unpacked/happy-mcp-server "$@"' sh "$@"
            else
              unpacked/happy-mcp-server "$@"
            fi
          }
          [[ $(launch --version </dev/null) == "happy-mcp-server ${GITHUB_REF_NAME#v}" ]] || exit 1
          echo '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' | launch | grep -c list_sessions
      - name: Install it with install.sh
        if: runner.os != 'Windows' && !endsWith(matrix.target, '-musl')
        run: |
          python3 -m http.server 8000 --bind 127.0.0.1 --directory dist/release &
          export HAPPY_MCP_DOWNLOAD_URL=http://127.0.0.1:8000
          curl -fsS --retry 6 --retry-connrefused "$HAPPY_MCP_DOWNLOAD_URL/install.sh" | sh
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/release

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
      - run: |
          cat ./*/SHA256SUMS > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*/*.tar.gz SHA256SUMS linux-x64/install.sh
