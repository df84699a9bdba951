#include "protocol/ipc/wire.h"

#include <new>

namespace calrun {

void Writer::grow(size_t size) {
  if (size > overflow_.max_size() / 4) throw std::bad_alloc();
  const size_t used = bytes().size();
  std::vector<std::byte> larger(std::max<size_t>(used + padded(size), 2 * (limit_ - start_)));
  std::memcpy(larger.data(), start_, used);
  overflow_ = std::move(larger);
  start_ = overflow_.data();
  end_ = start_ + used;
  limit_ = start_ + overflow_.size();
}

const char* Reader::get_string() {
  const auto letters = get_array<char>();
  if (letters.data() != nullptr && (letters.empty() || letters.back() != '\0')) {
    throw ProtocolError("a string has no terminator");
  }
  return letters.data();
}

}  // namespace calrun
