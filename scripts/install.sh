# shellcheck shell=bash
# `need NAME...` makes programs available. Root installs packages; anybody else gets them in a cache directory.

export REDFENCE_TEST_CACHE=${REDFENCE_TEST_CACHE:-$HOME/.cache/redfence}
unpacked=$REDFENCE_TEST_CACHE/debian
conda_prefix=$REDFENCE_TEST_CACHE/conda
# The Python module fits every interpreter. PyO3 would look for one, and build anew whenever PATH changes.
export PYO3_NO_PYTHON=1

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() {
  case $1 in
    redis) command -v redis-server ;;
    postgres) command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' ;;
    mariadb) command -v mariadbd && command -v mariadb ;;
    openssl_headers) pkg-config --exists openssl 2>/dev/null ;;
    nss_wrapper) [[ $(uname) == Linux && -z $(env LD_PRELOAD=libnss_wrapper.so true 2>&1) ]] ;;
    *) command -v "$1" ;;
  esac >/dev/null
}

# The packages that provide $2 under the package manager $1.
packages() {
  case $1:$2 in
    apt:cc) echo gcc libc6-dev ;;
    dnf:cc) echo gcc ;;
    conda:cc) echo c-compiler ;;
    apt:redis | conda:redis) echo redis-server ;;
    dnf:postgres) echo postgresql-server ;;
    *:postgres) echo postgresql ;;
    apt:mariadb) echo mariadb-server-core mariadb-client-core ;;
    dnf:mariadb) echo mariadb-server ;;
    apt:sqlite3) echo sqlite3 ;;
    *:sqlite3) echo sqlite ;;
    apt:openssl_headers) echo libssl-dev pkg-config ;;
    dnf:openssl_headers) echo openssl-devel pkgconf ;;
    *:openssl_headers) echo openssl pkg-config ;;
    apt:nss_wrapper) echo libnss-wrapper ;;
    apt:faketime) echo faketime ;;
    *:faketime) echo libfaketime ;;
    dnf:shellcheck) echo ShellCheck ;;
    conda:python3 | brew:python3) echo python ;;
    apt:ps) echo procps ;;
    *:ps) echo procps-ng ;;
    *) echo "$2" ;;
  esac
}

# `need_python_tools` puts a Python with the packages of python/requirements-dev.txt on PATH.
need_python_tools() {
  local wanted=python/requirements-dev.txt venv=$REDFENCE_TEST_CACHE/python
  need python3
  if ! cmp -s "$wanted" "$venv/requirements"; then
    say "installing $wanted into $venv"
    python3 -m venv --clear "$venv" || die "cannot make a Python environment; Debian needs python3-venv for it"
    "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check --requirement "$wanted"
    cp "$wanted" "$venv/requirements"
  fi
  PATH=$venv/bin:$PATH
}

# `need_public_api` puts cargo-public-api on PATH. It is pinned, since each version reads only some of rustdoc's formats.
need_public_api() {
  local version=0.52.0
  local root=$REDFENCE_TEST_CACHE/public-api-$version
  if [[ ! -x $root/bin/cargo-public-api ]]; then
    need cc openssl_headers
    say "building cargo-public-api $version into $root"
    env -u CARGO_TARGET_DIR CARGO_PROFILE_DEV_DEBUG=false \
      cargo install --quiet --locked --debug --root "$root" --version "$version" cargo-public-api
  fi
  PATH=$root/bin:$PATH
}

use_cache() {
  local directory
  for directory in /usr/sbin "$unpacked"/{usr/,}{s,}bin "$unpacked"/usr/lib/postgresql/*/bin "$conda_prefix/bin"; do
    if [[ -d $directory && :$PATH: != *":$directory:"* ]]; then PATH=$PATH:$directory; fi
  done
  for directory in "$unpacked"/{usr/,}lib/*-linux-gnu*; do
    if [[ -d $directory && :${LD_LIBRARY_PATH:-}: != *":$directory:"* ]]; then
      export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$directory
    fi
  done
}

apt_install() {
  say "installing $* with apt-get"
  local root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || root=(sudo "${root[@]}")
  "${root[@]}" apt-get -qq update && "${root[@]}" apt-get -qq install --no-install-recommends "$@" >/dev/null
}

# Downloads the packages, and whatever they need that the system lacks, and unpacks them. Needs no root.
apt_unpack() {
  say "unpacking $* into $unpacked"
  local state=$REDFENCE_TEST_CACHE/apt package
  local apt=(apt-get -qq -o "Dir::State::lists=$state/lists" -o "Dir::Cache=$state" -o Debug::NoLocking=1)
  mkdir -p "$state"/{lists,archives}/partial "$unpacked" || return
  "${apt[@]}" update && "${apt[@]}" install --download-only --no-install-recommends "$@" || return
  for package in "$state"/archives/*.deb; do
    dpkg-deb --extract "$package" "$unpacked" && rm "$package" || return
  done
}

conda_install() {
  say "installing $* from conda-forge into $conda_prefix"
  local verb=create
  [[ ! -d $conda_prefix ]] || verb=install
  micromamba "$verb" --yes --quiet --override-channels --channel conda-forge --prefix "$conda_prefix" "$@"
}

# shellcheck disable=SC2046 # A list of packages is meant to be split.
try_to_get() {
  have "$1" && return
  if have apt-get; then
    # A compiler does not work from another directory.
    if ((EUID == 0)) || [[ $1 == cc ]]; then apt_install $(packages apt "$1"); else apt_unpack $(packages apt "$1"); fi
  elif have dnf && ((EUID == 0)); then
    say "installing $1 with dnf"
    dnf --quiet --assumeyes install $(packages dnf "$1")
  elif have micromamba; then
    conda_install $(packages conda "$1")
  elif have brew; then
    say "installing $1 with brew"
    brew install $(packages brew "$1")
  fi >&2
  use_cache
  have "$1"
}

need() {
  have cargo || die "cargo is not on PATH; install Rust first"
  local name
  for name; do
    try_to_get "$name" || die "cannot install $name here; put it on PATH and run this again"
  done
}

use_cache
