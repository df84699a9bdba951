#pragma once

#include <memory>

#include "protocol/cuda/api.h"

namespace calrun::shim::cuda {

// Keeps the worker's device and pinned addresses free in this process, as the driver does in its own. So a pointer is
// either the device's or the application's, and the host faults if it touches device memory. Any thread may use it.
class AddressSpace {
 public:
  AddressSpace();
  ~AddressSpace();

  // False if the application has something there.
  bool claim(CUdeviceptr start, size_t size);
  // Refuses an address that could be either.
  bool is_workers(CUdeviceptr address) const;

  // Shows shared pages at claimed addresses too, and takes them away again.
  static void show(void* pages, size_t size, CUdeviceptr at);
  static void hide(CUdeviceptr at, size_t size);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace calrun::shim::cuda
