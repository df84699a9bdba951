#pragma once

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {

// Of a function or kernel in the objects. The driver is asked once.
const std::vector<Parameter>& parameters_of(Client& client, CUfunction function_untrusted);

// A launch's arguments, in the form in which the application gave them. They point into the request.
class KernelArguments {
 public:
  KernelArguments(Client& client, CUfunction function_untrusted, Reader& in);
  KernelArguments(const KernelArguments&) = delete;
  KernelArguments& operator=(const KernelArguments&) = delete;

  void** one_by_one() { return form_ == Arguments::kOneByOne ? pointers_.data() : nullptr; }
  void** extra() { return form_ == Arguments::kInOneBuffer ? pointers_.data() : nullptr; }

 private:
  Arguments form_;
  size_t size_;
  // The thread's own, so that a launch allocates nothing.
  std::vector<void*>& pointers_;
};

}  // namespace calrun::worker::cuda
