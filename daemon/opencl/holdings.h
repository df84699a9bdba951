#pragma once

#include "daemon/opencl/client.h"

namespace calrun::worker::opencl {

// The client's objects of one type, the oldest first.
template <class Kind>
std::vector<Kind*> all_of_type(const ObjectTable& objects) {
  std::vector<Kind*> found;
  for (Object* object : objects.all(key_of({}).kind)) {
    if (auto* each = dynamic_cast<Kind*>(object)) found.push_back(each);
  }
  std::ranges::sort(found, {}, &Object::serial);
  return found;
}

// How the client asked for a buffer or an image. Nothing for a pipe or a sub-buffer.
std::optional<NewMemory> order_of(const Held<cl_mem>& memory);

// Reads a buffer of any flags, on a queue of the worker's own.
Holding::Read reader_of_buffer(Client& client, const Held<cl_mem>& buffer);

}  // namespace calrun::worker::opencl
