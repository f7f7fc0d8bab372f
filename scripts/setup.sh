#!/usr/bin/env bash
# Makes sure that each named requirement is there, and installs the ones that are not.
#
#   scripts/setup.sh llama node jspeer python onnx litellm torch system golangci-lint buf nfpm
#
# What is on PATH is used as it is. The rest goes under .tools/, except for what only the
# system's package manager can provide. The Makefile puts .tools/bin on PATH.
set -euo pipefail

readonly golangci_lint=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
readonly buf=github.com/bufbuild/buf/cmd/buf@v1.75.0
readonly nfpm=github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

cd "$(dirname "$0")/.."
readonly tools=$PWD/.tools
export PATH=$tools/bin:$PATH
mkdir -p "$tools/bin"

say() { echo "setup: $*" >&2; }
fail() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
  if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

# from_conda NAME SPECS PROGRAM... installs SPECS in an environment of their own and links the programs.
from_conda() {
  local prefix=$tools/conda/$1 specs manager program
  read -ra specs <<<"$2"
  shift 2
  for manager in micromamba mamba conda; do
    have "$manager" || continue
    say "installing ${specs[*]} from conda-forge with $manager"
    rm -rf "$prefix"
    "$manager" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${specs[@]}" >&2 || return
    for program; do ln -sf "$prefix/bin/$program" "$tools/bin/"; done
    hash -r
    return
  done
  return 1
}

# from_brew FORMULA PROGRAM... links the programs too, because brew keeps versioned formulas off PATH.
from_brew() {
  local formula=$1 program
  shift
  have brew || return
  say "installing $formula with brew"
  brew install "$formula" >&2 || return
  for program; do ln -sf "$(brew --prefix "$formula")/bin/$program" "$tools/bin/"; done
  hash -r
}

from_apt() {
  have apt-get || return
  say "installing $* with apt-get"
  as_root apt-get update -qq >&2 &&
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >&2
}

from_dnf() {
  have dnf || return
  say "installing $* with dnf"
  as_root dnf install --assumeyes "$@" >&2
}

# from_go PACKAGE@VERSION builds a Go tool unless that very version is on PATH.
from_go() {
  local package=${1%@*} version=${1#*@} program
  if program=$(command -v "${package##*/}") && [[ $(go version -m "$program" 2>/dev/null | awk '$1 == "mod" { print $3 }') == "$version" ]]; then
    return
  fi
  say "building $1"
  GOBIN=$tools/bin go install "$1"
}

need_llama() {
  have llama-server && return
  from_conda llama llama.cpp llama-server || from_brew llama.cpp llama-server || from_apt llama.cpp || from_dnf llama-cpp || true
  have llama-server || fail "llama-server is not on PATH, and no package manager here has llama.cpp.
  Install micromamba or Homebrew and run this again, or put the llama-server of a release
  from https://github.com/ggml-org/llama.cpp on PATH."
}

node_is_recent() { have npm && node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null; }

need_node() {
  node_is_recent && return
  from_conda node nodejs=22 node npm || from_brew node@22 node npm || from_apt nodejs npm || from_dnf nodejs npm || true
  node_is_recent || fail "js-libp2p needs Node.js 22 or later, and no package manager here has it.
  Install micromamba or Homebrew and run this again, or put a recent node and npm on PATH."
}

need_jspeer() {
  need_node
  local installed=test/jspeer/node_modules/.installed-lock.json
  cmp -s test/jspeer/package-lock.json "$installed" && return
  say "installing the packages of test/jspeer"
  (cd test/jspeer && npm ci --ignore-scripts --no-audit --no-fund >&2)
  cp test/jspeer/package-lock.json "$installed"
}

python_is_recent() { python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; }

# from_pip FOLDER REQUIREMENTS makes a virtual environment in .tools/FOLDER.
from_pip() {
  local venv=$tools/$1
  cmp -s "$2" "$venv/installed-requirements.txt" && return
  python_is_recent || from_conda python python=3.12 python3 || from_brew python python3 || from_apt python3-venv || from_dnf python3 || true
  python_is_recent || fail "the tests need Python 3.10 or later with its venv module: put it on PATH as python3."
  say "installing $2 in .tools/$1"
  python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2" >&2
  cp "$2" "$venv/installed-requirements.txt"
}

need_python() { from_pip venv scripts/test-requirements.txt; }

# need_onnx provides ONNX Runtime, a peer of the embedder's benchmarks.
need_onnx() { from_pip onnx scripts/bench-requirements.txt; }

# need_litellm provides LiteLLM's proxy, the peer of the gateway's benchmark.
need_litellm() { from_pip litellm scripts/litellm-requirements.txt; }

# need_torch provides the embedder's peer on a CPU with bfloat16. conda-forge comes first, since PyPI's build for Linux brings gigabytes of CUDA.
need_torch() {
  local prefix=$tools/conda/torch
  [[ -e $prefix/installed ]] && return
  if ! from_conda torch "python=3.12 pytorch-cpu pip"; then
    need_python
    say "installing PyTorch with pip"
    python3 -m venv --clear "$prefix"
    "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check torch >&2
  fi
  "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check transformers >&2
  touch "$prefix/installed"
}

# need_system provides the programs that the tests drive: an ARM emulator, a browser, OCR, network namespaces, a word list.
need_system() {
  local apt=() dnf=()
  lacks() { apt+=("$1"); dnf+=("$2"); }
  have tesseract || from_brew tesseract tesseract || lacks tesseract-ocr tesseract
  have pdftoppm || from_brew poppler pdftoppm pdftotext || lacks poppler-utils poppler-utils
  if [[ $(uname -s) == Linux ]]; then
    have qemu-aarch64 || lacks qemu-user qemu-user
    have chromium || lacks chromium chromium
    have ip || lacks iproute2 iproute
    have nft || lacks nftables nftables
    [[ -r /usr/share/dict/words ]] || lacks wamerican words
  fi
  [[ ${#apt[@]} == 0 ]] || from_apt "${apt[@]}" || from_dnf "${dnf[@]}" ||
    fail "could not install what the tests need. Install these (Debian's names) and run this again: ${apt[*]}"
}

[[ $# -gt 0 ]] || fail "name what to set up: llama, node, jspeer, python, onnx, litellm, torch, system, golangci-lint, buf or nfpm"
for requirement; do
  case $requirement in
    llama | node | jspeer | python | onnx | litellm | torch | system) "need_$requirement" ;;
    golangci-lint) from_go "$golangci_lint" ;;
    nfpm) from_go "$nfpm" ;;
    buf)
      from_go "$buf"
      from_go "google.golang.org/protobuf/cmd/protoc-gen-go@$(go list -m -f '{{.Version}}' google.golang.org/protobuf)"
      ;;
    *) fail "unknown requirement \"$requirement\": see the top of scripts/setup.sh" ;;
  esac
done
