#pragma once

// A call is posted only when its result is known. The first call of a key waits for the driver's status, and later
// calls of a key that succeeded are posted. So the driver's own error comes from the call that caused it, and
// calrun need not repeat the driver's validation.

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>

#include "protocol/ipc/commands.h"
#include "protocol/ipc/wire.h"

namespace calrun::shim {

// A digest of all that the driver's status for a call depends on.
class ValidationKey {
 public:
  // Two values cost no more than one.
  [[gnu::always_inline]] ValidationKey& add(uint64_t first, uint64_t second = 0) {
    const uint64_t left = digest_ ^ first ^ 0xbf58476d1ce4e5b9;
    const uint64_t right = second ^ 0x9e3779b97f4a7c15;
    // Both halves of the product, so that every bit of the values reaches every bit of the digest.
    digest_ = left * right ^ static_cast<uint64_t>(__extension__ static_cast<unsigned __int128>(left) * right >> 64);
    return *this;
  }

  [[gnu::always_inline]] ValidationKey& add(Bytes bytes) {
    for (; bytes.size() >= 2 * kWord; bytes = bytes.subspan(2 * kWord))
      add(word_at(bytes), word_at(bytes.subspan(kWord)));
    // Fewer than two words are left, so their size has a place of its own.
    const bool has_whole_word = bytes.size() >= kWord;
    return add(has_whole_word ? word_at(bytes) : 0,
               word_at(bytes.subspan(has_whole_word ? kWord : 0)) << 8 | bytes.size());
  }

  // For a condition that all keys depend on, at the cost of one instruction.
  void flip_if(bool condition) { digest_ ^= condition ? 1 : 0; }

  uint64_t digest() const { return digest_; }

 private:
  static constexpr size_t kWord = sizeof(uint64_t);
  static_assert(std::endian::native == std::endian::little);

  // Zeros stand for what is missing.
  [[gnu::always_inline]] static uint64_t word_at(Bytes bytes) {
    uint64_t word = 0;
    if (!bytes.empty()) copy_value(&word, bytes.data(), std::min(bytes.size(), kWord));
    return word;
  }

  uint64_t digest_ = 0;
};

// Limits are powers of two, or one less, so a driver treats all the numbers of one magnitude alike.
inline uint64_t magnitude_of(uint64_t number) {
  return 2 * std::bit_width(number) + (std::has_single_bit(number) ? 0 : 1);
}

// The keys of calls that have succeeded lately. Forgetting one costs a round trip and nothing else.
class ValidatedKeys {
 public:
  explicit ValidatedKeys(bool enabled) : enabled_(enabled) {}

  bool contains(const ValidationKey& key) const {
    for (const std::atomic<uint64_t>& way : sets_[key.digest() % kSets]) {
      if (way.load(std::memory_order_relaxed) == key.digest()) return key.digest() != 0;
    }
    return false;
  }

  void add(const ValidationKey& key) {
    if (!enabled_) return;
    uint64_t newer = key.digest();
    for (std::atomic<uint64_t>& way : sets_[key.digest() % kSets]) {
      newer = way.exchange(newer, std::memory_order_relaxed);
    }
  }

  void clear() {
    for (auto& set : sets_) std::fill(set.begin(), set.end(), 0);
  }

 private:
  static constexpr size_t kSets = 1024;
  static constexpr size_t kWays = 4;

  bool enabled_;
  std::array<std::array<std::atomic<uint64_t>, kWays>, kSets> sets_{};
};

}  // namespace calrun::shim
