# shellcheck shell=bash
# Building the simulation, for `./dev sim` and `./dev mutants`.

# How many seeds CI checks.
# shellcheck disable=SC2034
sim_seeds=1000

target_directory() {
  cargo metadata --no-deps --format-version 1 | sed -E 's/.*"target_directory":"([^"]*)".*/\1/'
}

# Builds the program into the directory `sim` of the target directory.
build_simulation() {
  cargo build --quiet --locked --profile sim --package redfence-simulation
}
