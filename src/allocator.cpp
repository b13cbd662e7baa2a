// jemalloc returns a freed block of 8 MiB or more to the OS immediately, so each large request would
// page-fault it in again. This setting retains such blocks like any other: a background thread purges them
// after 10 s.

#include <cstddef>
#include <limits>

#include <jemalloc/jemalloc.h>

const char* malloc_conf = "oversize_threshold:0,background_thread:true,max_background_threads:1";

namespace {

/// jemalloc 5.3.0 creates its first arena before it applies `oversize_threshold`.
[[gnu::constructor]] void disable_first_arena_oversize_purge() {
  std::size_t threshold = std::numeric_limits<std::size_t>::max();
  mallctl("arena.0.oversize_threshold", nullptr, nullptr, &threshold, sizeof threshold);
}

}  // namespace
