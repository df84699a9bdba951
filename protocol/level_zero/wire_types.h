#pragma once

// Handles and device addresses are the driver's own values on both sides, because programs put them into kernel
// arguments. Only contexts are the client's own.

#include "protocol/ipc/fields.h"
#include "protocol/level_zero/result.h"

namespace calrun::level_zero {

// Handles point to types that are never defined.
template <class Type>
concept IsHandle = std::is_pointer_v<Type> && std::is_class_v<std::remove_pointer_t<Type>>;

// It begins a chain of structures. It travels as its bytes, the number of links, and each link's bytes.
template <class Type>
concept IsChained = requires(Type value) {
  value.stype;
  value.pNext;
};
template <IsChained Type>
inline constexpr bool kIsSysmans = std::is_same_v<decltype(Type::stype), zes_structure_type_t>;

struct LinkHeader {
  uint32_t tag;
  void* next;
};
inline constexpr size_t kMostLinks = 64;

struct LinkType {
  bool is_sysmans;
  uint32_t tag;
  const char* name;
  size_t size;
  // Its bytes mean the same in another process.
  bool is_plain;
};
// Null for one that the headers do not have.
const LinkType* link_type_of(uint32_t tag, bool is_sysmans);

struct ClientSettings {
  uint32_t spreads_compute;
  uint32_t spreads_copies;
};

enum class Wait : uint32_t { kEvent, kFence, kQueue, kList };

// The room in the array that follows a count.
template <class Count>
size_t count_of(const Count* count) {
  return count != nullptr ? *count : 0;
}

inline void check(ze_result_t status) {
  if (status != ZE_RESULT_SUCCESS) throw Failure(status);
}
inline void require(bool condition, ze_result_t otherwise = ZE_RESULT_ERROR_INVALID_ARGUMENT) {
  if (!condition) throw Failure(otherwise);
}
// For a pointer that the API does not let be null.
template <class Value>
Value& given(Value* pointer) {
  require(pointer != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  return *pointer;
}

// Calls a function whose last parameter is its result, and throws its failure.
template <class Result, class Function, class... Arguments>
Result ask(Function* function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

// Likewise, for one whose last two are a count and an array. Each element starts as `blank`.
template <class Element, class Count = uint32_t, class Function, class... Arguments>
std::vector<Element> ask_all(Element blank, Function* function, Arguments... arguments) {
  Count count = 0;
  check(function(arguments..., &count, nullptr));
  std::vector<Element> elements(count, blank);
  if (count != 0) check(function(arguments..., &count, elements.data()));
  elements.resize(count);
  return elements;
}

template <class Structure>
Structure tagged(ze_structure_type_t tag) {
  Structure structure{};
  structure.stype = tag;
  return structure;
}

}  // namespace calrun::level_zero
