#pragma once

#include <string>
#include <utility>
#include <variant>

namespace tsugi {

struct Error {
  std::string message;
};

/// A value, or the error that prevented it. `std::expected` needs C++23.
template <class Value = std::monostate>
class Result {
 public:
  Result() = default;
  Result(Value value) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  Value& operator*() { return std::get<0>(state_); }
  const Value& operator*() const { return std::get<0>(state_); }
  const Value* operator->() const { return &**this; }
  const Error& get_error() const { return std::get<1>(state_); }

 private:
  std::variant<Value, Error> state_;
};

}  // namespace tsugi
