#!/bin/sh
# Installs happy-mcp-server: from a release when piped, or by building it when run from a checkout.
#
#   HAPPY_MCP_INSTALL_DIR    where to put it (default: ~/.local/bin)
#   HAPPY_MCP_DOWNLOAD_URL   the folder of another release, or a mirror

name=happy-mcp-server
# The release build fills this in.
release_url=""

fail() {
  printf 'install.sh: %s\n' "$*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null 2>&1
}

need() {
  for program; do has "$program" || fail "$program is needed, and was not found."; done
}

detect_target() {
  system=$(uname -s)
  cpu=$(uname -m)
  # Under Rosetta, uname reports an Intel CPU.
  if [ "$system" = Darwin ] && [ "$(sysctl -n hw.optional.arm64 2>/dev/null)" = 1 ]; then cpu=arm64; fi
  case $cpu in
  x86_64 | amd64) cpu=x64 ;;
  aarch64 | arm64) cpu=arm64 ;;
  *) fail "There is no build for the CPU $cpu." ;;
  esac
  case $system in
  Darwin) echo "darwin-$cpu" ;;
  Linux) if ldd --version 2>&1 | grep -q musl; then echo "linux-$cpu-musl"; else echo "linux-$cpu"; fi ;;
  MINGW* | MSYS* | CYGWIN*) fail "On Windows, unpack $name-windows-$cpu.tar.gz from the release." ;;
  *) fail "There is no build for $system." ;;
  esac
}

download() {
  if has curl; then
    curl --fail --silent --show-error --location --retry 2 --proto "=$scheme" --tlsv1.2 --output "$work/$1" "$url/$1"
  else
    wget -q -t 3 -O "$work/$1" "$url/$1"
  fi || fail "Could not download $url/$1"
}

sha256() {
  if has sha256sum; then sha256sum; else shasum -a 256; fi
}

fetch_release() {
  has curl || has wget || fail "curl or wget is needed, and neither was found."
  has sha256sum || has shasum || fail "sha256sum or shasum is needed to verify the download, and neither was found."
  need tar gzip grep
  scheme=${url%%:*}
  echo "$url/" | grep -Eq '^(https://|http://(127\.0\.0\.1|localhost)(:[0-9]+)?/)' || fail "$url is not an https:// URL."

  target=$(detect_target)
  archive=$name-$target.tar.gz
  echo "Downloading $url/$archive"
  download SHA256SUMS
  download "$archive"
  sum=$(sha256 <"$work/$archive")
  grep -Fqx "${sum%% *}  $archive" "$work/SHA256SUMS" || fail "$archive does not match its checksum."
  tar -xzf "$work/$archive" -C "$work" "$name"
  built=$work/$name
}

build_checkout() {
  echo "Building in $1"
  if [ ! -x "$1/node_modules/.bin/bun" ]; then
    need npm
    (cd "$1" && npm ci --include=dev --loglevel=error)
  fi
  (cd "$1" && node_modules/.bin/bun build.ts)
  built=$1/dist/$name
}

# The copy that is there stays, even while it runs, until the new one has been seen to start.
put_in_place() {
  [ ! -d "$installed" ] || fail "$installed is a folder."
  cp "$built" "$staged"
  chmod 755 "$staged"
  version=$("$staged" --version </dev/null) || fail "The program does not start here. On Alpine: apk add libstdc++"
  mv -f "$staged" "$installed"
}

say_what_is_next() {
  echo "Installed $version as $installed"
  case :$PATH: in
  *:"$folder":* | *:"$folder"/:*)
    found=$(command -v "$name")
    cmp -s "$found" "$installed" || echo "Another copy comes first on your PATH: $found"
    ;;
  *) echo "To have it on your PATH, add this to your shell's profile: export PATH=\"$folder:\$PATH\"" ;;
  esac
  cat <<NEXT

Pair it with your Happy account:   "$installed" auth
Add it to an MCP host:             "$installed" setup claude-code --write
NEXT
}

main() {
  set -eu
  need uname mktemp mkdir cp chmod mv rm
  url=${HAPPY_MCP_DOWNLOAD_URL:-$release_url}
  url=${url%/}
  folder=${HAPPY_MCP_INSTALL_DIR:-$HOME/.local/bin}
  case $folder in \~/*) folder=$HOME/${folder#??} ;; esac
  { mkdir -p "$folder" && [ -w "$folder" ]; } || fail "Cannot write to $folder. Set HAPPY_MCP_INSTALL_DIR."
  folder=$(CDPATH='' cd "$folder" && pwd)
  installed=$folder/$name
  staged=$folder/.$name.$$
  work=$(mktemp -d)
  trap 'rm -rf "$work" "$staged"' EXIT
  trap 'exit 1' HUP INT TERM

  if [ -n "$url" ]; then
    fetch_release
  elif [ "${0##*/}" = install.sh ] && [ -f "${0%install.sh}build.ts" ]; then
    build_checkout "$(CDPATH='' cd "${0%install.sh}." && pwd)"
  else
    fail "This copy is not from a release. Run it from a checkout, or set HAPPY_MCP_DOWNLOAD_URL."
  fi
  put_in_place
  say_what_is_next
}

# Nothing runs before this line, and the braces make any part of it a syntax error.
{ main; }
