#pragma once

// A call is posted only when its result is known. The first call of a shape waits for the driver's verdict, and later
// calls of a shape that succeeded are posted. So the driver's own error comes from the call that caused it, and
// calrun need not repeat the driver's validation.

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "protocol/commands.h"
#include "protocol/wire.h"

namespace calrun::shim {

// A digest of all that the driver's verdict on a call depends on.
class Shape {
 public:
  Shape& add(uint64_t value) {
    // Both halves of the product, so that every bit of the value reaches every bit of the digest.
    const auto product =
        __extension__ static_cast<unsigned __int128>(digest_ ^ value ^ 0xbf58476d1ce4e5b9) * 0x9e3779b97f4a7c15;
    digest_ = static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    return *this;
  }
  Shape& add(Name name) { return add(uint64_t{name.generation} << 32 | name.index); }
  [[gnu::always_inline]] Shape& add(Bytes bytes) {
    uint64_t word = 0;
    size_t at = 0;
    for (; at + sizeof word <= bytes.size(); at += sizeof word) {
      std::memcpy(&word, &bytes[at], sizeof word);
      add(word);
    }
    // Fewer than eight bytes are left, so the size has a place of its own.
    for (word = bytes.size() % 256; at < bytes.size(); ++at) word = word << 8 | static_cast<uint8_t>(bytes[at]);
    return add(word);
  }

  uint64_t digest() const { return digest_; }

 private:
  uint64_t digest_ = 0;
};

// The shapes that succeeded lately. Forgetting one costs a round trip and nothing else.
class KnownShapes {
 public:
  explicit KnownShapes(bool enabled) : enabled_(enabled) {}

  bool contains(const Shape& shape) const {
    for (const std::atomic<uint64_t>& way : sets_[shape.digest() % kSets]) {
      if (way.load(std::memory_order_relaxed) == shape.digest()) return shape.digest() != 0;
    }
    return false;
  }

  void add(const Shape& shape) {
    if (!enabled_) return;
    uint64_t newer = shape.digest();
    for (std::atomic<uint64_t>& way : sets_[shape.digest() % kSets]) {
      newer = way.exchange(newer, std::memory_order_relaxed);
    }
  }

 private:
  static constexpr size_t kSets = 1024;
  static constexpr size_t kWays = 4;

  bool enabled_;
  std::array<std::array<std::atomic<uint64_t>, kWays>, kSets> sets_{};
};

}  // namespace calrun::shim
