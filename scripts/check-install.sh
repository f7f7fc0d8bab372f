#!/usr/bin/env bash
# Shows that the Debian package in dist/, and `go install` from a clone of HEAD, each do the main job
# away from the checkout: a Star answers and a Satellite embeds, on loopback, with a real model.
# It unpacks the package and installs nothing. `make check-install` runs it.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly model=HuggingFaceTB/SmolLM2-135M-Instruct checkout=$PWD
package=$(echo dist/fhsnode_*_"$(dpkg --print-architecture)".deb)
[[ -f $package ]] || { echo "dist/ has no package for this machine: run make release" >&2; exit 1; }
work=$(mktemp -d)

stop_nodes() {
  jobs -pr | xargs -r kill
  wait
}
trap 'stop_nodes; rm -rf "$work"' EXIT

# start ROLE FLAG... runs a node as its systemd unit does, on the packaged settings.
start() {
  local role=$1
  shift
  "$fhsnode" --config "package/etc/fhsnode/$role.toml" --data-dir "$XDG_STATE_HOME/$role" --listen /ip4/127.0.0.1/tcp/0/ws "$@" 2>"$role.log" &
  for _ in {1..600}; do
    grep -qs -e "ready for missions" -e "^fhsnode bootstrap" "$role.log" && grep -q -e "--bootstrap /" "$role.log" && return
    kill -0 $! 2>/dev/null || break
    sleep 0.5
  done
  cat "$role.log" >&2
  return 1
}

main_job() {
  local fhsnode=$1 hub answer vector
  export XDG_STATE_HOME=$work/state-$2
  echo "== $2: $("$fhsnode" --version)"
  start bootstrap
  hub=$(grep -o -m 1 '/ip4/127[^ ]*/p2p/[^ ]*' bootstrap.log)
  start star --bootstrap "$hub" --model "$model"
  start satellite --bootstrap "$hub" --model "$model"
  answer=$("$fhsnode" ask --bootstrap "$hub" --max-tokens 32 "What is the capital of France? Answer in one short sentence.")
  vector=$("$fhsnode" call --bootstrap "$hub" runHiddenEmbed '{"key": "k", "text": "cat"}' | tr -d ' \n')
  echo "$answer"
  echo "${vector:0:100}..."
  [[ $answer == *[a-z]* && $vector == *'"dim":576'* ]] || { echo "the answer or the vector is missing" >&2; return 1; }
  stop_nodes
  rm ./*.log
}

dpkg-deb --extract "$package" "$work/package"
cd "$work"
main_job "$work/package/usr/bin/fhsnode" deb

git clone --quiet "file://$checkout" clone
GOBIN=$work/gobin go -C clone install ./cmd/fhsnode
rm -rf clone
main_job "$work/gobin/fhsnode" go-install
echo "Both work."
