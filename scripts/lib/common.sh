# shellcheck shell=bash
# Shared functions. Nothing here changes the working directory.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=scripts/lib/packages.sh
. "$root/scripts/lib/packages.sh"

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages LIST: installs those packages printed by the function LIST that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "apt-get not found; no packages installed. scripts/lib/packages.sh lists what is needed." >&2
    return
  fi
  [[ -n $(missing_packages "$1") ]] || return 0
  as_root apt-get update -qq
  # Recomputed, since a list may depend on what apt now offers.
  local missing
  mapfile -t missing < <(missing_packages "$1")
  echo "Installing ${missing[*]}" >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

missing_packages() {
  local installed package
  installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n')
  for package in $("$1"); do
    grep -qxF "installed $package" <<<"$installed" || echo "$package"
  done
}

install_node_modules() {
  [[ $root/node_modules/.package-lock.json -nt $root/package-lock.json ]] ||
    (cd "$root" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
}

# conda_environment NAME SPEC...: installs conda-forge packages in .cache/NAME, unless they are there.
conda_environment() {
  local prefix=$root/.cache/$1
  shift
  [[ -f $prefix/.specs && $(<"$prefix/.specs") == "$*" ]] && return
  command -v micromamba >/dev/null || fail "micromamba is needed to install $* from conda-forge"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/.specs"
}

# configure PRESET OPTION...: sets up build/PRESET once. From then on Ninja reruns CMake as needed.
configure() {
  local preset=$1
  shift
  [[ -f $root/build/$preset/build.ninja ]] && return
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER-ccache}
  fi
  CXX=${CXX:-$(compiler)} cmake -S "$root" --preset "$preset" --log-level=WARNING "$@"
}

# One job per core: Ninja's default of two more only adds memory use.
compile() {
  cmake --build "$root/build/$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
