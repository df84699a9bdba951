#pragma once

// Helpers for the clGet*Info functions.

#include <algorithm>
#include <vector>

#include "protocol/ipc/wire.h"
#include "protocol/opencl/info_readers.h"

namespace calrun::shim::opencl {

inline std::vector<std::byte> copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

// The last three parameters of each of them.
struct InfoTarget {
  size_t room;
  void* value;
  size_t* size_ret;

  cl_int give_bytes(Bytes answer) const {
    if (value != nullptr) {
      calrun::opencl::require(room >= answer.size(), CL_INVALID_VALUE);
      std::copy(answer.begin(), answer.end(), static_cast<std::byte*>(value));
    }
    if (size_ret != nullptr) *size_ret = answer.size();
    return CL_SUCCESS;
  }
  template <class Value>
  cl_int give(const Value& answer) const {
    return give_bytes(bytes_of(answer));
  }
  template <class Element>
  cl_int give(const std::vector<Element>& answer) const {
    return give_bytes(std::as_bytes(std::span(answer)));
  }
  cl_int give(const std::string& answer) const {
    return give_bytes(std::as_bytes(std::span(answer.c_str(), answer.size() + 1)));
  }

  template <class Function, class... Arguments>
  cl_int forward_to(Function function, Arguments... arguments) const {
    return function(arguments..., room, value, size_ret);
  }
};

}  // namespace calrun::shim::opencl
