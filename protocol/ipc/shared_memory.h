#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "protocol/base/descriptor.h"

namespace boost::interprocess {
class mapped_region;
}

namespace calrun {

// A memfd of `size` zero bytes that can neither shrink nor grow. It has no name in /dev/shm, and its pages cost
// nothing until they are touched.
Descriptor create_sealed_file(const char* name, size_t size);

// A mapping of the whole of such a file. It does not need the descriptor once made.
class SharedMemory {
 public:
  // Refuses a file that could shrink under the mapping, or is smaller than `least_size`.
  // Given an address, it maps there or fails, and never replaces what lies there.
  explicit SharedMemory(const Descriptor& file, size_t least_size = 1, void* address = nullptr);
  ~SharedMemory();

  std::span<std::byte> bytes() const { return bytes_; }
  // The layouts that we share are valid as all zeros.
  template <class Layout>
  Layout& as() const {
    return *reinterpret_cast<Layout*>(bytes_.data());
  }

 private:
  std::unique_ptr<boost::interprocess::mapped_region> region_;
  std::span<std::byte> bytes_;
};

}  // namespace calrun
