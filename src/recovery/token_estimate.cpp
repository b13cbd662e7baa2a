#include "recovery/token_estimate.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace tsugi::recovery {
namespace {

/// Tokens mostly start where the character class changes.
enum CharClass : std::uint8_t { vowel, consonant, uppercase, digit, space, line_end, punctuation, non_ascii };

// Costs are in hundredths of a token. `scripts/measure-tokens --fit` prints both tables.

/// Cost of an ASCII character, indexed by the previous class and then its own.
constexpr std::array<std::array<std::uint16_t, non_ascii>, non_ascii + 1> ascii_costs{{
    {55, 2, 41, 62, 62, 42, 50},
    {7, 25, 67, 100, 29, 45, 77},
    {28, 97, 20, 172, 10, 44, 12},
    {61, 130, 160, 27, 97, 35, 109},
    {7, 14, 19, 120, 5, 26, 85},
    {32, 31, 27, 32, 47, 42, 47},
    {82, 69, 45, 110, 63, 23, 4},
    {21, 14, 42, 37, 2, 92, 72},
}};

/// The first UTF-8 byte of: accented Latin, Greek, Cyrillic, Hebrew and Arabic, Indic and Thai, Vietnamese,
/// symbols, kana, Han, Hangul, full-width forms, emoji.
constexpr std::array script_leads{0xC0, 0xCE, 0xD0, 0xD5, 0xE0, 0xE1, 0xE2, 0xE3, 0xE4, 0xEA, 0xEE, 0xF0};
constexpr std::array<std::uint16_t, script_leads.size()> script_costs{73, 43, 29, 40, 39, 40,
                                                                      88, 70, 72, 72, 96, 200};

constexpr CharClass classify_byte(int byte) {
  if (byte >= 'a' && byte <= 'z') {
    return std::string_view("aeiouy").find(static_cast<char>(byte)) == std::string_view::npos ? consonant
                                                                                              : vowel;
  }
  if (byte >= 'A' && byte <= 'Z') {
    return uppercase;
  }
  if (byte >= '0' && byte <= '9') {
    return digit;
  }
  if (byte == ' ' || byte == '\t') {
    return space;
  }
  if (byte == '\n' || byte == '\r') {
    return line_end;
  }
  return byte < 0x80 ? punctuation : non_ascii;
}

/// Precomputed properties of one byte value.
struct alignas(32) ByteInfo {
  std::array<std::uint16_t, non_ascii + 1> cost_after{};
  CharClass char_class = punctuation;
  /// The decoded value of this byte after a backslash, or 0.
  std::uint8_t unescaped = 0;
  std::uint8_t hex_value = 0;
};

constexpr std::array<ByteInfo, 256> byte_table = [] {
  std::array<ByteInfo, 256> table{};
  for (int byte = 0; byte < std::ssize(table); ++byte) {
    ByteInfo& info = table[byte];
    info.char_class = classify_byte(byte);
    info.hex_value = static_cast<std::uint8_t>(((byte & 0xF) + (byte > '9' ? 9 : 0)) & 0xF);
    for (int previous = 0; info.char_class != non_ascii && previous <= non_ascii; ++previous) {
      info.cost_after[previous] = ascii_costs[previous][info.char_class];
    }
    // UTF-8 continuation bytes are below every lead byte, so their cost stays 0.
    if (const auto lead_count = std::ranges::upper_bound(script_leads, byte) - script_leads.begin();
        lead_count > 0) {
      info.cost_after.fill(script_costs[lead_count - 1]);
    }
  }
  constexpr std::string_view escape_letters = "\"\\/bfnrt";
  constexpr std::string_view unescaped = "\"\\/\b\f\n\r\t";
  for (std::size_t index = 0; index < escape_letters.size(); ++index) {
    table[escape_letters[index]].unescaped = unescaped[index];
  }
  return table;
}();

const ByteInfo& get_byte_info(char byte) {
  return byte_table[static_cast<std::uint8_t>(byte)];
}

/// The first UTF-8 byte of the character with these four hex digits. A surrogate pair has only one.
unsigned get_lead_byte(const char* hex) {
  unsigned unit = 0;
  for (int index = 0; index < 4; ++index) {
    unit = (unit << 4U) | get_byte_info(hex[index]).hex_value;
  }
  if (unit < 0x800) {
    return unit < 0x80 ? unit : 0xC0U | (unit >> 6U);
  }
  if (unit >= 0xD800 && unit < 0xE000) {
    return unit < 0xDC00 ? 0xF0 : 0x80;
  }
  return 0xE0U | (unit >> 12U);
}

/// Consumes the escape sequence at `cursor`. A backslash that starts none is literal.
unsigned consume_escape(const char*& cursor, const char* end) {
  constexpr std::ptrdiff_t unicode_size = 6;
  if (end - cursor >= unicode_size && cursor[1] == 'u') {
    cursor += unicode_size;
    return get_lead_byte(cursor - 4);
  }
  const unsigned unescaped = end - cursor >= 2 ? get_byte_info(cursor[1]).unescaped : 0;
  cursor += unescaped == 0 ? 1 : 2;
  return unescaped == 0 ? '\\' : unescaped;
}

constexpr int word_size = sizeof(std::uint64_t);

/// One test for eight bytes lets the compiler unroll the loop over them.
bool word_has_backslash(const char* cursor) {
  constexpr std::uint64_t ones = 0x0101'0101'0101'0101;
  std::uint64_t word = 0;
  std::memcpy(&word, cursor, word_size);
  word ^= ones * '\\';
  return ((word - ones) & ~word & (ones << 7U)) != 0;
}

class CostReader {
 public:
  explicit CostReader(std::string_view text) : text_(text), cursor_(text.data()) {}

  /// The cost of the unread characters that start before `offset`.
  std::int64_t read_to(std::size_t offset) {
    const char* const stop = text_.data() + offset;
    std::int64_t cost = 0;
    const auto add = [&](const ByteInfo& info) {
      cost += info.cost_after[previous_class_];
      previous_class_ = info.char_class;
    };
    while (cursor_ < stop) {
      for (; stop - cursor_ >= word_size && !word_has_backslash(cursor_); cursor_ += word_size) {
        for (int index = 0; index < word_size; ++index) {
          add(get_byte_info(cursor_[index]));
        }
      }
      while (cursor_ < stop && *cursor_ != '\\') {
        add(get_byte_info(*cursor_++));
      }
      while (cursor_ < stop && *cursor_ == '\\') {
        add(byte_table[consume_escape(cursor_, text_.data() + text_.size())]);
      }
    }
    return cost;
  }

 private:
  std::string_view text_;
  const char* cursor_;
  std::size_t previous_class_ = space;
};

constexpr std::size_t max_unsampled_size = 1024;

/// Reads one sample from each of several equal segments of `text`.
std::int64_t estimate_sampled_cost(std::string_view text) {
  constexpr std::size_t sample_size = 96;
  constexpr std::size_t min_samples = 4;
  // Read but not counted, since a sample may start inside an escape sequence.
  constexpr std::size_t warmup_size = 6;
  // Varies the offset in each segment, so that fixed-size records are not always sampled at one column.
  constexpr std::size_t hash_multiplier = 2'654'435'761;
  const std::size_t sample_count = min_samples + (text.size() / max_unsampled_size);
  const std::size_t stride = text.size() / sample_count;
  std::int64_t cost = 0;
  for (std::size_t index = 0; index < sample_count; ++index) {
    const std::size_t shift = ((index + 1) * hash_multiplier >> 8U) % (stride - sample_size - warmup_size);
    CostReader reader(text.substr((index * stride) + shift));
    reader.read_to(warmup_size);
    cost += reader.read_to(warmup_size + sample_size);
  }
  return cost * static_cast<std::int64_t>(text.size()) /
         static_cast<std::int64_t>(sample_count * sample_size);
}

/// Reads the bytes of a base64 text in any order, without decoding the rest.
class Base64View {
 public:
  explicit Base64View(std::string_view text) : text_(text) {}

  /// A big-endian number of up to four bytes. Zero past the end, or where the text is not base64.
  std::int64_t read_uint(std::size_t offset, std::size_t byte_count) const {
    constexpr std::string_view alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const std::size_t end_bit = (offset + byte_count) * 8;
    std::uint64_t bits = 0;
    std::size_t index = offset * 8 / 6;
    for (; index * 6 < end_bit; ++index) {
      const std::size_t value = index < text_.size() ? alphabet.find(text_[index]) : std::string_view::npos;
      if (value == std::string_view::npos) {
        return 0;
      }
      bits = (bits << 6U) | value;
    }
    return static_cast<std::int64_t>((bits >> ((index * 6) - end_bit)) &
                                     ((std::uint64_t{1} << (byte_count * 8)) - 1));
  }

 private:
  std::string_view text_;
};

/// Zero if the frame header is not among the first segments.
std::int64_t get_jpeg_pixel_count(const Base64View& image) {
  constexpr int max_segments = 32;
  std::size_t offset = 2;
  for (int segment = 0; segment < max_segments && image.read_uint(offset, 1) == 0xFF; ++segment) {
    // Baseline, extended and progressive frames.
    if (const std::int64_t marker = image.read_uint(offset + 1, 1); marker >= 0xC0 && marker <= 0xC2) {
      return image.read_uint(offset + 5, 2) * image.read_uint(offset + 7, 2);
    }
    offset += 2 + image.read_uint(offset + 2, 2);
  }
  return 0;
}

/// Zero if unknown.
std::int64_t get_pixel_count(const Base64View& image) {
  constexpr std::int64_t png_magic = 0x89504E47;
  constexpr std::int64_t jpeg_magic = 0xFFD8;
  constexpr std::int64_t max_dimension = 0xFFFF;
  if (image.read_uint(0, 4) == png_magic) {
    return std::min(image.read_uint(16, 4), max_dimension) * std::min(image.read_uint(20, 4), max_dimension);
  }
  return image.read_uint(0, 2) == jpeg_magic ? get_jpeg_pixel_count(image) : 0;
}

/// Providers downscale larger images.
constexpr Tokens max_image_estimate{1'600};

Tokens estimate_image(const dialect::Media& media) {
  constexpr Tokens min_image_estimate{85};
  constexpr std::int64_t pixels_per_token = 750;
  const std::int64_t pixels = get_pixel_count(Base64View(media.base64.bytes));
  return pixels == 0 ? max_image_estimate
                     : std::clamp(Tokens{pixels / pixels_per_token}, min_image_estimate, max_image_estimate);
}

/// A signature is the full reasoning, encrypted and in base64, and the text may be only a summary. The model
/// reads one of the two.
Tokens estimate_reasoning(const dialect::Part& reasoning) {
  constexpr std::int64_t signature_bytes_per_token = 6;
  return std::max(estimate_tokens(reasoning.text.bytes),
                  Tokens{std::ssize(reasoning.signature.get_escaped().bytes) / signature_bytes_per_token});
}

template <class Range>
Tokens estimate_all(const Range& items) {
  Tokens sum;
  for (const auto& item : items) {
    sum += estimate_tokens(item);
  }
  return sum;
}

}  // namespace

Tokens estimate_tokens(std::string_view text) {
  const std::int64_t hundredths =
      text.size() <= max_unsampled_size ? CostReader(text).read_to(text.size()) : estimate_sampled_cost(text);
  return Tokens{(hundredths + 99) / 100};
}

Tokens estimate_tokens(const dialect::Part& part) {
  constexpr std::int64_t document_bytes_per_token = 40;
  switch (part.kind) {
    case dialect::PartKind::image:
      return estimate_image(part.media);
    case dialect::PartKind::document:
      return max_image_estimate + Tokens{std::ssize(part.media.base64.bytes) / document_bytes_per_token};
    case dialect::PartKind::thinking:
      return estimate_reasoning(part);
    case dialect::PartKind::native:
      return estimate_tokens(part.source.get_raw());
    default:
      return estimate_tokens(part.text.bytes) + estimate_tokens(part.name.bytes) +
             estimate_tokens(part.arguments.get_raw()) + estimate_all(part.content);
  }
}

Tokens estimate_tokens(const dialect::Message& message) {
  return message_overhead + estimate_all(message.parts);
}

Tokens estimate_fixed_tokens(const dialect::Conversation& conversation) {
  return estimate_all(conversation.system) + estimate_tokens(conversation.tool_source.get_raw());
}

Tokens estimate_tokens(const dialect::Conversation& conversation) {
  return estimate_fixed_tokens(conversation) + estimate_all(conversation.messages);
}

Tokens estimate_tokens(const dialect::Reply& reply) {
  Tokens sum;
  for (const dialect::Block& block : reply.blocks) {
    sum += estimate_tokens(block.text) + estimate_tokens(block.name);
  }
  return sum;
}

}  // namespace tsugi::recovery
