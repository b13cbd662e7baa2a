#include "recovery/stream/client_stream.hpp"

namespace tsugi::recovery {

dialect::StreamWriter& ClientStream::get_writer() {
  if (!writer_) {
    writer_ = codec_.make_stream_writer(output_);
    if (!includes_usage()) {
      writer_->omit_usage();
    }
  }
  return *writer_;
}

}  // namespace tsugi::recovery
