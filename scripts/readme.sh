# shellcheck shell=bash
# Running the README's examples as they are written.

# Prints the README's first block of code in the language $1.
readme_block() {
  awk -v opening="\`\`\`$1" 'inside && /^```/ { exit } inside { print } $0 == opening { inside = 1 }' "${readme:?}"
}

# beside_nodes CHECK COMMAND...: runs the function CHECK while COMMAND keeps nodes up for this directory.
beside_nodes() (
  "${@:2}" &
  up=$!
  trap 'kill "$up" && wait "$up"' EXIT
  until [[ -s redfence.toml ]]; do
    kill -0 "$up" || die "the nodes did not start"
    sleep 0.2
  done
  "$1"
)

readme=$PWD/README.md
