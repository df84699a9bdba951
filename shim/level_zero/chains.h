#pragma once

// Arrays of structures, with the chain of each. daemon/level_zero/marshallers.h reads them.

#include <vector>

#include "shim/level_zero/entry.h"

namespace calrun::shim::level_zero {

// The links that follow `first`. It refuses a link that is unknown or cannot be
// forwarded, unless it has the tag `handled`: that one is left out, for the caller to find.
std::vector<std::span<std::byte>> links_of(const void* first, bool is_sysmans, const LinkHeader** handled = nullptr,
                                           uint32_t tag = 0);

// An array that has been sent, and where the answer goes.
struct SentArray {
  // Leaves the application's chains as they were.
  void receive(Reader& reply) const;

  std::byte* start = nullptr;
  size_t element_size = 0;
  bool is_chained = false;
  bool holds_handles = false;
  std::vector<std::span<std::byte>> links = {};
};

template <class Type>
[[gnu::always_inline]] inline SentArray put_elements(Writer& writer, const void* elements, size_t count,
                                                     bool is_output) {
  require(elements == nullptr || count <= UINT32_MAX, ZE_RESULT_ERROR_INVALID_SIZE);
  const std::span all(static_cast<const Type*>(elements), elements != nullptr ? count : 0);
  // The room for handles, text and binaries holds nothing that the driver reads.
  const bool is_blank = is_output && (IsHandle<Type> || (sizeof(Type) == 1 && count > 1));
  writer.put_array(all.data(), is_blank ? 0 : all.size());
  SentArray sent{static_cast<std::byte*>(const_cast<void*>(elements)), sizeof(Type), IsChained<Type>, IsHandle<Type>};
  if constexpr (IsChained<Type>) {
    for (const Type& element : all) {
      // No link is defined for this one, and Intel MPI leaves its pNext unset.
      const auto links =
          links_of(std::is_same_v<Type, ze_pci_ext_properties_t> ? nullptr : element.pNext, kIsSysmans<Type>);
      writer.put(links.size());
      for (const auto& link : links) writer.put_array(link);
      if (is_output) sent.links.insert(sent.links.end(), links.begin(), links.end());
    }
  }
  return sent;
}

}  // namespace calrun::shim::level_zero
