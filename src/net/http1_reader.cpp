#include "net/http1_reader.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <variant>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "core/text.hpp"
#include "net/exchange.hpp"

namespace tsugi::net {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using BeastStringView = boost::beast::string_view;

constexpr std::size_t scratch_size = 65536;
/// The head is read in small chunks, since body bytes read with it must be copied.
constexpr std::size_t head_read_size = 16384;
/// The full `content-length` is allocated once 1/64 of it has arrived, which bounds copying.
constexpr std::size_t preallocation_ratio = 64;
constexpr std::size_t initial_field_capacity = 16;
constexpr std::size_t max_retained_fields = 64;

}  // namespace

/// Until `finish_head`, the message's views hold only their sizes, since `head_` may move as it grows.
template <bool IsRequest>
class Http1Reader::Parser final : public http::basic_parser<IsRequest> {
 public:
  explicit Parser(Http1Reader& reader) : reader_(reader), message_(reader.message_) {
    this->eager(true);
    this->skip(reader.message_type_ == MessageType::response_to_head);
    this->header_limit(std::numeric_limits<std::uint32_t>::max());
    this->body_limit(std::numeric_limits<std::uint64_t>::max());
  }

  std::size_t feed(std::string_view bytes, error_code& error) {
    // Beast asserts that it is never given just four bytes of an empty chunked body.
    if (message_.head_done && this->chunked() && !had_chunk_ && bytes.size() == 4 &&
        bytes.starts_with("0\r\n")) {
      return 0;
    }
    if (message_.head_done) {
      return this->put(boost::asio::buffer(bytes), error);
    }
    const std::string_view head_bytes = bytes.substr(0, reader_.max_head_size_ - reader_.head_size_);
    const std::size_t consumed = this->put(boost::asio::buffer(head_bytes), error);
    reader_.head_size_ += consumed;
    return consumed;
  }

 private:
  std::string_view store_text(BeastStringView text) {
    reader_.head_.append({text.data(), text.size()});
    return reader_.head_.view().substr(0, text.size());
  }

  void on_request_impl(http::verb, BeastStringView method, BeastStringView target, int version,
                       error_code&) override {
    message_.method = store_text(method);
    message_.target = store_text(target);
    message_.http_1_0 = version == 10;
  }

  void on_response_impl(int status, BeastStringView, int version, error_code&) override {
    message_.status = status;
    message_.http_1_0 = version == 10;
  }

  void on_field_impl(http::field field, BeastStringView name, BeastStringView value,
                     error_code& error) override {
    if (message_.head_done) {
      return;
    }
    // Beast treats any other coding as no body, and would parse the body as the next message.
    if (field == http::field::transfer_encoding &&
        (message_.http_1_0 || !boost::beast::iequals(value, "chunked"))) {
      error = http::error::bad_transfer_encoding;
      return;
    }
    char* buffer = reader_.head_.prepare(name.size()).data();
    std::transform(name.begin(), name.end(), buffer, to_lower_ascii);
    reader_.head_.commit(name.size());
    message_.headers.push_back({{buffer, name.size()}, store_text(value)});
  }

  void on_header_impl(error_code&) override {
    if (const auto length = this->content_length()) {
      message_.content_length = reader_.remaining_body_size_ = *length;
    }
    message_.keep_alive = this->keep_alive();
    message_.head_done = true;
    reader_.finish_head();
  }

  std::size_t on_body_impl(BeastStringView bytes, error_code&) override {
    Buffer& body = message_.body;
    const bool read_in_place = body.get_spare_capacity() > 0 && bytes.data() == body.prepare(0).data();
    if (read_in_place) {
      body.commit(bytes.size());
    } else {
      body.append({bytes.data(), bytes.size()});
    }
    reader_.remaining_body_size_ -= std::min<std::uint64_t>(reader_.remaining_body_size_, bytes.size());
    return bytes.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t, BeastStringView bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(std::uint64_t, BeastStringView, error_code&) override { had_chunk_ = true; }
  void on_finish_impl(error_code&) override { message_.done = true; }

  Http1Reader& reader_;
  ParsedMessage& message_;
  bool had_chunk_ = false;
};

struct Http1Reader::Parsers {
  template <class ParserType>
  Parsers(std::in_place_type_t<ParserType> type, Http1Reader& reader) : parser(type, reader) {}

  std::variant<Parser<true>, Parser<false>> parser;
};

Http1Reader::Http1Reader(std::size_t max_head_size) : max_head_size_(max_head_size) {}

Http1Reader::~Http1Reader() = default;

void Http1Reader::begin(MessageType type) {
  static_cast<ParseState&>(message_) = {};
  if (message_.headers.capacity() > max_retained_fields) {
    message_.headers = std::vector<Header>{};
  }
  message_.headers.clear();
  message_.body.clear();
  head_.clear();
  parsers_.reset();
  failure_.reset();
  head_size_ = remaining_body_size_ = 0;
  message_type_ = type;
  unparsed_is_new_ = has_unparsed();
}

Http1Reader::ReadStatus Http1Reader::advance(Stream& stream) {
  if (failure_) {
    return *failure_;
  }
  if (unparsed_is_new_) {
    parse_unparsed();
    return ReadStatus::ok;
  }
  const std::span<char> buffer = !message_.head_done ? get_scratch_buffer().first(head_read_size)
                                 : remaining_body_size_ > 0 && !has_unparsed() ? prepare_body_buffer()
                                                                               : get_scratch_buffer();
  const IoResult result = stream.read(buffer);
  if (result.status == IoStatus::would_block) {
    return ReadStatus::would_block;
  }
  if (result.status != IoStatus::ok) {
    return handle_end_of_input(result.status);
  }
  consume_input({buffer.data(), result.bytes});
  return ReadStatus::ok;
}

bool Http1Reader::read_ahead(Stream& stream) {
  while (unparsed_.size() < max_head_size_) {
    const IoResult result = stream.read(get_scratch_buffer());
    if (result.status != IoStatus::ok) {
      return result.status == IoStatus::would_block;
    }
    unparsed_.append({get_scratch_buffer().data(), result.bytes});
  }
  return true;
}

std::span<char> Http1Reader::prepare_body_buffer() {
  Buffer& body = message_.body;
  const auto clamp_to_remaining = [this](std::size_t max_size) {
    return std::min<std::size_t>(remaining_body_size_, max_size);
  };
  if (body.get_spare_capacity() < clamp_to_remaining(head_read_size)) {
    const std::size_t required_size = clamp_to_remaining(std::max(max_request_size, body.size()));
    const bool preallocate_all = required_size <= preallocation_ratio * (body.size() + head_read_size);
    body.prepare(preallocate_all ? required_size : required_size / preallocation_ratio);
  }
  return body.prepare(0).first(clamp_to_remaining(body.get_spare_capacity()));
}

void Http1Reader::consume_input(std::string_view bytes) {
  if (has_unparsed()) {
    unparsed_.append(bytes);
    parse_unparsed();
  } else {
    unparsed_.append(bytes.substr(parse(bytes)));
  }
}

void Http1Reader::parse_unparsed() {
  unparsed_is_new_ = false;
  unparsed_.consume(parse(unparsed_.view()));
  if (unparsed_.empty()) {
    unparsed_.clear();
  }
}

std::size_t Http1Reader::parse(std::string_view bytes) {
  // Some clients send a blank line after a body.
  const std::size_t blank_size = parsers_ ? 0 : std::min(bytes.find_first_not_of("\r\n"), bytes.size());
  if (blank_size == bytes.size()) {
    return blank_size;
  }
  bytes.remove_prefix(blank_size);
  if (!parsers_) {
    parsers_ = message_type_ == MessageType::request
                   ? std::make_unique<Parsers>(std::in_place_type<Parser<true>>, *this)
                   : std::make_unique<Parsers>(std::in_place_type<Parser<false>>, *this);
    message_.headers.reserve(initial_field_capacity);
    message_.started = true;
  }
  const bool had_head = message_.head_done;
  error_code error;
  const std::size_t consumed =
      std::visit([&](auto& parser) { return parser.feed(bytes, error); }, parsers_->parser);
  const std::size_t remaining = bytes.size() - consumed;
  if (error && error != http::error::need_more) {
    failure_ = ReadStatus::malformed;
    error_ = error.message();
  } else if (message_.head_done && !had_head) {
    // `max_head_size_` may have excluded the start of the body from the parser's input.
    unparsed_is_new_ = bytes.size() > max_head_size_ - (head_size_ - consumed) && remaining > 0;
  } else if (!message_.done && remaining + (had_head ? 0 : head_size_) >= max_head_size_) {
    failure_ = ReadStatus::head_too_large;
  }
  if (failure_ && !message_.head_done) {
    finish_head();
  }
  return blank_size + consumed;
}

void Http1Reader::finish_head() {
  std::string_view rest = head_.view();
  const auto rebind_view = [&rest](std::string_view& text) {
    text = rest.substr(0, text.size());
    rest.remove_prefix(text.size());
  };
  rebind_view(message_.method);
  rebind_view(message_.target);
  for (Header& header : message_.headers) {
    rebind_view(header.name);
    rebind_view(header.value);
  }
}

Http1Reader::ReadStatus Http1Reader::handle_end_of_input(IoStatus status) {
  const auto needs_eof = [](const auto& parser) { return parser.need_eof(); };
  if (status == IoStatus::eof && message_.head_done && std::visit(needs_eof, parsers_->parser)) {
    message_.done = true;
    return ReadStatus::ok;
  }
  failure_ = ReadStatus::closed;
  return ReadStatus::closed;
}

std::string_view get_reason_phrase(int status) {
  const http::status known_status = http::int_to_status(static_cast<unsigned>(status));
  const BeastStringView phrase =
      known_status == http::status::unknown ? BeastStringView{} : http::obsolete_reason(known_status);
  return {phrase.data(), phrase.size()};
}

std::span<char> get_scratch_buffer() {
  thread_local std::array<char, scratch_size> buffer;
  return buffer;
}

}  // namespace tsugi::net
