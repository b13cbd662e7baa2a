#include "sim/embeddings.hpp"

#include <array>
#include <bit>
#include <random>
#include <vector>

#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>

#include "json/writer.hpp"

namespace tsugi::sim {
namespace {

/// The size is a multiple of 3, so the base64 encoding needs no padding.
using EmbeddingVector = std::array<float, 12>;

EmbeddingVector compute_embedding(std::string_view text) {
  std::seed_seq seed(text.begin(), text.end());
  std::minstd_rand generator(seed);
  EmbeddingVector vector{};
  for (float& component : vector) {
    component = (static_cast<float>(generator() % 2048) / 1024) - 1;
  }
  return vector;
}

std::string encode_base64(const EmbeddingVector& vector) {
  namespace iterators = boost::archive::iterators;
  using Encoder = iterators::base64_from_binary<iterators::transform_width<const char*, 6, 8>>;
  const auto bytes = std::bit_cast<std::array<char, sizeof(EmbeddingVector)>>(vector);
  return {Encoder(bytes.data()), Encoder(bytes.data() + bytes.size())};
}

void write_embedding(json::Writer& writer, std::size_t index, const EmbeddingVector& vector, bool as_base64) {
  writer.begin_object().add_member("object", "embedding").add_member("index", index).add_key("embedding");
  if (as_base64) {
    writer.add_value(encode_base64(vector));
  } else {
    writer.begin_array();
    for (const double component : vector) {
      writer.add_value(component);
    }
    writer.end_array();
  }
  writer.end_object();
}

}  // namespace

Response make_embeddings_response(const dialect::Request& request, Tokens input_tokens) {
  const json::Value input = request.get_full_root()["input"];
  if (!input.is_string() && input.empty()) {
    return make_error_response(Dialect::chat,
                               {400, "invalid_value", "`input` must be a string or an array of inputs."});
  }
  // An array of numbers is a single tokenized input.
  const bool is_single_input = input.is_string() || input.at(0).get_type() == json::Type::number;
  const auto inputs = is_single_input ? std::vector{input} : std::vector(input.begin(), input.end());
  std::string body;
  json::Writer writer(body);
  writer.begin_object()
      .add_member("object", "list")
      .add_member("model", request.get_model())
      .begin_array("data");
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    write_embedding(writer, index, compute_embedding(inputs[index].get_raw()),
                    request.get_shallow_root()["encoding_format"] == "base64");
  }
  writer.end_array()
      .begin_object("usage")
      .add_member("prompt_tokens", input_tokens)
      .add_member("total_tokens", input_tokens);
  writer.end_object().end_object();
  return {.chunks = {std::move(body)}, .billed = {.input = input_tokens}};
}

}  // namespace tsugi::sim
