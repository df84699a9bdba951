#pragma once

// Device memory on the host. It can be reached only while a part of it is being moved, so no kernel can write to it.

#include <span>

#include "protocol/base/descriptor.h"
#include "protocol/policy/tenant.h"

namespace calrun::worker {

// One client's. For the session's thread only.
class HostCopies {
 public:
  // Copies that may be handed on to another worker lie in one file. Others get huge pages, which are quicker.
  HostCopies(policy::Tenant& tenant, bool is_handed_on) : tenant_(tenant), is_handed_on_(is_handed_on) {}

  // The copy of one object. Any thread may use it.
  class Copy {
   public:
    Copy(std::shared_ptr<Descriptor> file, uint64_t its_offset, size_t its_size, policy::Tenant::Charge counted)
        : offset(its_offset), size(its_size), file_(std::move(file)), counted_(std::move(counted)) {}
    Copy(std::byte* pages, size_t its_size, policy::Tenant::Charge counted)
        : size(its_size), pages_(pages), counted_(std::move(counted)) {}
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;
    ~Copy();

    // Gives `use` these bytes of it. `start` is a whole number of pages. Throws Error.
    enum Access { kRead, kWrite };
    void open(Access access, size_t start, size_t bytes, const std::function<void(std::span<std::byte>)>& use) const;

    const uint64_t offset = 0;
    const size_t size;
    // Whether the object is known to be the same still.
    bool is_current = false;

   private:
    std::shared_ptr<Descriptor> file_;
    std::byte* const pages_ = nullptr;
    policy::Tenant::Charge counted_;
  };

  // Throws Error.
  std::shared_ptr<Copy> add(size_t size);
  // Null until there is a copy.
  const std::shared_ptr<Descriptor>& file() const { return file_; }

  // For the file of a worker that has died, and a copy that it has made there.
  void take_over(Descriptor file);
  std::shared_ptr<Copy> find(uint64_t offset, size_t size);

 private:
  policy::Tenant& tenant_;
  const bool is_handed_on_;
  std::shared_ptr<Descriptor> file_;
  // Places are never used again, and those of copies that have gone are holes.
  uint64_t end_ = 0;
};

using HostCopy = HostCopies::Copy;

}  // namespace calrun::worker
