#include "protocol/wire.h"

#include <new>

namespace calrun {

void Writer::grow(size_t size) {
  if (size > overflow_.max_size() / 4) throw std::bad_alloc();
  std::vector<std::byte> larger(std::max(size_ + padded(size), 2 * capacity_));
  std::memcpy(larger.data(), data_, size_);
  overflow_ = std::move(larger);
  data_ = overflow_.data();
  capacity_ = overflow_.size();
}

const char* Reader::get_string() {
  const auto letters = get_array<char>();
  if (letters.data() != nullptr && (letters.empty() || letters.back() != '\0')) {
    throw ProtocolError("a string has no terminator");
  }
  return letters.data();
}

}  // namespace calrun
