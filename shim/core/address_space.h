#pragma once

#include <cstdint>
#include <memory>

namespace calrun::shim {

// Without a fault if it is not.
bool is_readable(const void* start, size_t size);

// Keeps the worker's device and pinned addresses free in this process, as the driver does in its own. So a pointer is
// either the device's or the application's, and the host faults if it touches device memory. Any thread may use it.
class AddressSpace {
 public:
  AddressSpace();
  ~AddressSpace();

  // False if the application has something there.
  bool claim(uint64_t start, size_t size);
  enum class Owner { kApplication, kWorker, kBoth };
  Owner owner_of(uint64_t address) const;

  // Shows shared pages at claimed addresses too, and takes them away again.
  static void show(void* pages, size_t size, uint64_t at);
  static void hide(uint64_t at, size_t size);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace calrun::shim
