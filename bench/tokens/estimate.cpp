// Prints the token estimate of each stdin line, and the throughput on stderr.
#include <chrono>
#include <iostream>
#include <string>

#include "recovery/token_estimate.hpp"

int main() {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double, std::nano> elapsed{};
  double bytes = 0;
  for (std::string line; std::getline(std::cin, line);) {
    const Clock::time_point start = Clock::now();
    const tsugi::Tokens tokens = tsugi::recovery::estimate_tokens(line);
    elapsed += Clock::now() - start;
    bytes += static_cast<double>(line.size());
    std::cout << tokens.count() << '\n';
  }
  std::cerr << bytes / elapsed.count() << " GB/s\n";
}
