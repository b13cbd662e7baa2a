# shellcheck shell=bash
# Every system package that the scripts install. Each function prints the names for one job.

distribution() {
  # shellcheck source=/dev/null
  (. /etc/os-release && echo "$ID-${VERSION_ID:-}")
}

# Debian 12's own g++ miscompiles coroutines, and its default Boost is too old.
on_debian_12() { [[ $(distribution) == debian-12 ]]; }

compiler() {
  if on_debian_12; then echo clang++-19; else echo g++; fi
}

build_packages() {
  echo cmake ninja-build pkgconf g++ ca-certificates libjs-chart.js
  echo libssl-dev libsimdjson-dev libfmt-dev libspdlog-dev libsqlite3-dev libtomlplusplus-dev
  echo libcli11-dev libre2-dev libhiredis-dev libcctz-dev tzdata libjemalloc-dev prometheus-cpp-dev zlib1g-dev libzstd-dev
  if on_debian_12; then
    echo clang-19 libboost1.81-dev libboost-json1.81-dev libboost-url1.81-dev
  else
    echo libboost-dev libboost-json-dev libboost-url-dev
  fi
}

# An existing Node installation is kept: the distribution's package may conflict with it.
node_packages() {
  command -v npm >/dev/null || echo nodejs npm
}

test_packages() {
  build_packages
  node_packages
  echo libgtest-dev libgmock-dev librapidcheck-dev libbenchmark-dev openssl sqlite3 redis-server
  if on_debian_12; then echo libclang-rt-19-dev; fi
}

# Version 22 is three times faster than 19.
clang_tidy() {
  if apt-cache show clang-tidy-22 &>/dev/null; then echo clang-tidy-22; else echo clang-tidy-19; fi
}

lint_packages() {
  test_packages
  clang_tidy
  echo clang-format-19 shellcheck
}

library_check_packages() {
  build_packages
  echo git
}

deb_packages() { echo dpkg-dev file; }

# The dashboard's browser tests are skipped without it.
browser_packages() { echo chromium; }

# The package that holds promtool. It is only unpacked, since installing `prometheus` starts a service.
promtool_package() {
  if [[ $(apt-cache search --names-only '^promtool$') ]]; then echo promtool; else echo prometheus; fi
}

bench_packages() { echo nginx-light wrk python3 openssl redis-server; }
