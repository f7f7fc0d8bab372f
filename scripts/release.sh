#!/usr/bin/env bash
# Builds a release into dist/: static binaries, Debian packages and their checksums.
#
#   scripts/release.sh VERSION        (`make release` sets up nfpm and names the version)
set -euo pipefail
cd "$(dirname "$0")/.."

readonly version=${1:?usage: scripts/release.sh VERSION}
readonly targets=${TARGETS:-linux/amd64 linux/arm64 linux/armv7 darwin/amd64 darwin/arm64 windows/amd64}

# A Debian version starts with a digit. An untagged commit sorts before every release.
if [[ $version =~ ^v?[0-9]+\. ]]; then deb_version=${version#v}; else deb_version=0~$version; fi
deb_version=${deb_version//-/+}

rm -rf dist
mkdir dist
for target in $targets; do
  os=${target%/*} arch=${target#*/}
  binary=dist/fhsnode-$os-$arch
  [[ $os != windows ]] || binary+=.exe
  echo "building $binary" >&2
  CGO_ENABLED=0 GOOS=$os GOARCH=${arch%v7} GOARM=7 \
    go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$binary" ./cmd/fhsnode
  if [[ $os == linux ]]; then
    BINARY=$binary DEB_ARCH=${arch/armv7/armhf} DEB_VERSION=$deb_version \
      nfpm package --config packaging/nfpm.yaml --packager deb --target dist/ >&2
  fi
done

cd dist
shasum -a 256 fhsnode* >SHA256SUMS
cat SHA256SUMS
