#pragma once

// Payloads are sequences of fields, each padded to eight bytes. An array is its length in bytes and then its bytes.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "protocol/base/error.h"

namespace calrun {

using Bytes = std::span<const std::byte>;

constexpr size_t padded(size_t size) { return (size + 7) & ~size_t{7}; }

template <class Value>
Bytes bytes_of(const Value& value) {
  return std::as_bytes(std::span<const Value, 1>(&value, 1));
}

// Like memcpy. Most kernel arguments are a word or half of one, and those need no call.
[[gnu::always_inline]] inline void copy_value(void* target, const void* source, size_t size) {
  if (size == sizeof(uint64_t)) {
    std::memcpy(target, source, sizeof(uint64_t));
  } else if (size == sizeof(uint32_t)) {
    std::memcpy(target, source, sizeof(uint32_t));
  } else {
    std::memcpy(target, source, size);
  }
}

// APIs tell a null array from an empty one, so the wire does too.
inline constexpr uint64_t kNullArray = UINT64_MAX;

// Allocates nothing until a payload outgrows its own storage.
class Writer {
 public:
  // Not defaulted: `Writer{}` would then clear the storage.
  Writer() { end_ = start_ = storage_.data(); }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  template <class Value>
  [[gnu::always_inline]] void put(const Value& value) {
    static_assert(std::is_trivially_copyable_v<Value> && !std::is_pointer_v<Value>);
    std::memcpy(extend(sizeof value), &value, sizeof value);
  }

  // Makes the value in place. Copying one that has just been put together would stall until its members are stored.
  template <class Value, class... Members>
  [[gnu::always_inline]] void emplace(Members... members) {
    static_assert(std::is_trivially_copyable_v<Value> && alignof(Value) <= 8);
    new (extend(sizeof(Value))) Value{members...};
  }

  template <class Element>
  [[gnu::always_inline]] void put_array(const Element* elements, size_t count) {
    static_assert(std::is_trivially_copyable_v<Element>);
    if (elements == nullptr) return put(kNullArray);
    copy_value(reserve_array(count * sizeof(Element)), elements, count * sizeof(Element));
  }

  template <class Container>
  [[gnu::always_inline]] void put_array(const Container& elements) {
    const size_t size = elements.size() * sizeof(*elements.data());
    std::byte* target = reserve_array(size);
    if (size != 0) std::memcpy(target, elements.data(), size);
  }

  void put_string(const char* string) { put_array(string, string == nullptr ? 0 : std::strlen(string) + 1); }

  // An array for the caller to fill. The pointer is good until the next field.
  [[gnu::always_inline]] std::byte* reserve_array(size_t size) {
    put(uint64_t{size});
    return extend(size);
  }

  // What another Writer wrote.
  [[gnu::always_inline]] void put_fields(Bytes fields) {
    if (!fields.empty()) std::memcpy(extend(fields.size()), fields.data(), fields.size());
  }

  // Of a field that has been written.
  template <class Value>
  Value& field_at(size_t offset) {
    return *reinterpret_cast<Value*>(start_ + offset);
  }

  Bytes bytes() const { return {start_, end_}; }
  void clear() { end_ = start_; }

 private:
  [[gnu::always_inline]] std::byte* extend(size_t size) {
    const size_t room = padded(size);
    if (room < size || room > static_cast<size_t>(limit_ - end_)) [[unlikely]]
      grow(size);
    std::byte* field = end_;
    end_ += room;
    if (room != size) std::memset(field + room - 8, 0, 8);
    return field;
  }
  [[gnu::cold]] void grow(size_t size);

  alignas(8) std::array<std::byte, 4096> storage_;
  std::vector<std::byte> overflow_;
  std::byte* start_ = nullptr;
  std::byte* end_ = nullptr;
  std::byte* limit_ = storage_.data() + storage_.size();
};

// Reads private, eight-byte aligned memory. Throws ProtocolError rather than read past its end.
class Reader {
 public:
  Reader() = default;
  explicit Reader(Bytes payload) : rest_(payload) {}

  template <class Value>
  Value get() {
    static_assert(std::is_trivially_copyable_v<Value> && !std::is_same_v<Value, bool>);
    Value value;
    std::memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

  // data() is null for a null array.
  template <class Element = std::byte>
  std::span<const Element> get_array() {
    const auto size = get<uint64_t>();
    if (size == kNullArray) return {};
    if (size % sizeof(Element) != 0) throw ProtocolError("an array ends within an element");
    return {reinterpret_cast<const Element*>(take(size)), size / sizeof(Element)};
  }

  // Null, or exactly `count` elements.
  template <class Element>
  const Element* get_array(size_t count) {
    const auto elements = get_array<Element>();
    if (elements.data() != nullptr && elements.size() != count) throw ProtocolError("an array has the wrong length");
    return elements.data();
  }

  const char* get_string();
  // Text that was written with put_array.
  std::string_view get_text() {
    const auto letters = get_array<char>();
    return {letters.data(), letters.size()};
  }

  Bytes rest() const { return rest_; }
  bool empty() const { return rest_.empty(); }

 private:
  const std::byte* take(size_t size) {
    if (size > rest_.size() || padded(size) > rest_.size()) throw ProtocolError("a message is cut short");
    const std::byte* field = rest_.data();
    rest_ = rest_.subspan(padded(size));
    return field;
  }

  Bytes rest_;
};

}  // namespace calrun
