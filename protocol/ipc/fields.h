#pragma once

// How the arguments of calls become the fields of a command.

#include "protocol/ipc/wire.h"

namespace calrun {

// No array in a call has more, so a negative or wild length is an error and not a huge copy.
inline constexpr size_t kMostElements = size_t{1} << 24;

// An integer that means something to the worker. The generator names it so that the worker can check or translate it.
template <class Integer, int Distinction>
struct Tagged {
  using Raw = Integer;
};
template <class Type>
struct Untagged {
  using Raw = Type;
};
template <class Integer, int Distinction>
struct Untagged<Tagged<Integer, Distinction>> : Tagged<Integer, Distinction> {};
template <class Type>
using Raw = typename Untagged<Type>::Raw;

template <class Value>
uint64_t number_of(Value value) {
  if constexpr (std::is_pointer_v<Value>) {
    return reinterpret_cast<uintptr_t>(value);
  } else {
    return value;
  }
}

// Pointers go as numbers, and containers as arrays.
template <class Value>
[[gnu::always_inline]] inline void put_field(Writer& writer, const Value& value) {
  if constexpr (std::is_pointer_v<Value>) {
    writer.put(number_of(value));
  } else if constexpr (requires { value.size(); }) {
    writer.put_array(value);
  } else {
    writer.put(value);
  }
}

template <class... Values>
[[gnu::always_inline]] inline void put([[maybe_unused]] Writer& writer, const Values&... values) {
  (put_field(writer, values), ...);
}

// Where a call puts a result that the API lets be null.
template <class Value>
void set_if_given(Value* pointer, std::type_identity_t<Value> value) {
  if (pointer != nullptr) *pointer = value;
}

}  // namespace calrun
