#pragma once

// Turns what a client says into what the driver takes, and back. A handle or address that is not the client's is
// refused on the way in, and one that a query gives is entered in the object table on the way out.

#include "daemon/cuda/client.h"
#include "daemon/cuda/memory.h"
#include "protocol/cuda/device_facts.h"

namespace calrun::worker::cuda {

// Texture and surface objects are small numbers, which each device gives out for itself.
template <class Kind>
ObjectKey key_for(const Client& client, Raw<Kind> handle) {
  ObjectKey key = key_of<Kind>(handle);
  if constexpr (std::is_same_v<Kind, Texture> || std::is_same_v<Kind, Surface>) {
    key.value ^= static_cast<uint64_t>(client.context().device.handle) << 56;
  }
  return key;
}

// A CUkernel will do for a CUfunction.
ObjectKey key_of_function(Client& client, CUfunction function_untrusted);

// The overloads for types that need it. Null handles and addresses go through, for the driver to judge.
// The driver would let rows of `width` units run into the padding of movable memory.
void check_rows(Client& client, CUdeviceptr start, size_t unit, size_t width, size_t height = 1, size_t pitch = 0);

void translate_in(Client& client, CUcontext& context);
void translate_in(Client& client, CUstream& stream);
void translate_in(Client& client, CUfunction& function);
void translate_in(Client& client, CUmemLocation& location);
void translate_in(Client& client, CUmemAccessDesc& access);
void translate_in(Client& client, CUmemPoolProps& properties);
void translate_in(Client& client, CUmemAllocationProp& properties);
void translate_in(Client& client, CUDA_RESOURCE_DESC& resource);
void translate_in(Client& client, CUstreamBatchMemOpParams& operation);
void translate_in(Client& client, CUDA_MEMCPY3D_PEER& box);
void translate_in(Client& client, CUlaunchAttribute& attribute);
void translate_out(const Client& client, CUmemLocation& location);
void translate_out(const Client& client, CUcontext& context);

template <class Type>
void to_driver(Client& client, Raw<Type>& value) {
  if constexpr (std::is_same_v<Type, Ordinal>) {
    value = client.device(value).handle;
  } else if constexpr (std::is_same_v<Type, Address>) {
    if (value != 0) client.objects.check_range(value, 1);
  } else if constexpr (requires { translate_in(client, value); }) {
    translate_in(client, value);
  } else if constexpr (IsHandle<Type>) {
    if (value) client.objects.get(key_for<Type>(client, value));
  } else {
    static_assert(!std::is_pointer_v<Type>, "a pointer from a client must be checked");
  }
}

template <class Type>
Raw<Type> for_driver(Client& client, Raw<Type> value) {
  to_driver<Type>(client, value);
  return value;
}

// A copy of the client's array, as the driver takes it.
template <class Type>
std::vector<Raw<Type>> all_for_driver(Client& client, std::span<const Raw<Type>> values) {
  std::vector<Raw<Type>> translated(values.begin(), values.end());
  for (Raw<Type>& value : translated) to_driver<Type>(client, value);
  return translated;
}

// Makes a handle that the driver has just created the client's own.
template <class Kind>
Object& own(Client& client, Raw<Kind> handle) {
  const ObjectKey key = key_for<Kind>(client, handle);
  if constexpr (std::is_same_v<Kind, CUarray> || std::is_same_v<Kind, CUmipmappedArray>) {
    const auto hold =
        released_later(client.driver_state, client.context().real, [handle] { clear_and_destroy(handle); });
    return client.objects.own(
        key, [] { return CUDA_SUCCESS; }, hold, key_of_context(client.context()));
  } else if constexpr (std::is_same_v<Kind, Texture> || std::is_same_v<Kind, Surface>) {
    const auto release = [context = client.context().real, handle] {
      const Current current(context.get());
      return (std::is_same_v<Kind, Texture> ? driver().cuTexObjectDestroy : driver().cuSurfObjectDestroy)(handle);
    };
    return client.objects.own(key, release, {}, key_of_context(client.context()));
  } else {
    return client.objects.own(key, [handle] { return driver().cuGraphDestroy(handle); });
  }
}

}  // namespace calrun::worker::cuda
