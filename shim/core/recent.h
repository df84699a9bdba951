#pragma once

#include <array>
#include <cstdint>

namespace calrun::shim {

// One thread's latest finds in a table that all threads share, which spare a launch that table's lock.
template <class Value>
class Recent {
 public:
  // `version` changes whenever the table loses or replaces an entry. A null find is not kept.
  template <class LookUp>
  [[gnu::always_inline]] const Value& get(const void* key, uint64_t version, const LookUp& look_up) {
    Entry& entry = entries_[reinterpret_cast<uintptr_t>(key) * 0x9e3779b97f4a7c15 >> (64 - kBits)];
    if (entry.key != key || entry.version != version || !entry.value) [[unlikely]]
      renew(entry, key, version, look_up);
    return entry.value;
  }

 private:
  static constexpr int kBits = 6;

  struct Entry {
    const void* key = nullptr;
    uint64_t version = 0;
    Value value{};
  };

  template <class LookUp>
  [[gnu::noinline]] static void renew(Entry& entry, const void* key, uint64_t version, const LookUp& look_up) {
    entry = {key, version, look_up()};
  }

  std::array<Entry, size_t{1} << kBits> entries_{};
};

}  // namespace calrun::shim
