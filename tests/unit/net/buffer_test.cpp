#include "net/buffer.hpp"

#include <string>

#include <gtest/gtest.h>

namespace tsugi::net {
namespace {

// A chunked stream always leaves the end of one chunk unparsed until the next arrives.
TEST(Buffer, DoesNotReallocateForShortUnconsumedTail) {
  Buffer buffer;
  buffer.append("\r\n");
  const char* const memory = buffer.view().data();
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    const std::string chunk(300, letter);
    buffer.append(chunk + "\r\n");
    ASSERT_EQ(buffer.view(), "\r\n" + chunk + "\r\n");
    ASSERT_EQ(buffer.view().data(), memory);
    buffer.consume(buffer.size() - 2);
  }
}

}  // namespace
}  // namespace tsugi::net
