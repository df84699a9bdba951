#include "shim/cuda/address_space.h"

#include <sys/mman.h>

#include <boost/icl/interval_set.hpp>
#include <mutex>

#include "protocol/descriptor.h"
#include "shim/cuda/entry.h"

namespace calrun::shim::cuda {
namespace {

using Addresses = boost::icl::interval_set<CUdeviceptr>;
constexpr int kReservation = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

bool reserve(CUdeviceptr start, size_t size) {
  auto* wanted = reinterpret_cast<void*>(start);
  void* got = mmap(wanted, size, PROT_NONE, kReservation | MAP_FIXED_NOREPLACE, -1, 0);
  // Kernels before 4.17 take the address for a hint.
  if (got != wanted && got != MAP_FAILED) munmap(got, size);
  return got == wanted;
}

bool is_readable(CUdeviceptr address) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot tell host memory from device memory");
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  return write(writer.get(), reinterpret_cast<const void*>(address), 1) == 1;
}

}  // namespace

struct AddressSpace::State {
  bool reserve_in_units(CUdeviceptr start, size_t size, size_t unit) {
    Addresses missing(
        Addresses::interval_type::right_open(start / unit * unit, (start + size + unit - 1) / unit * unit));
    missing -= reserved;
    for (const auto& gap : missing) {
      if (!reserve(gap.lower(), gap.upper() - gap.lower())) return false;
      reserved += gap;
    }
    return true;
  }

  std::mutex mutex;
  Addresses reserved;
  // The worker's, but not reserved.
  Addresses contested;
};

AddressSpace::AddressSpace() : state_(std::make_unique<State>()) {}

AddressSpace::~AddressSpace() = default;

bool AddressSpace::claim(CUdeviceptr start, size_t size) {
  const auto range = Addresses::interval_type::right_open(start, start + size);
  const std::lock_guard lock(state_->mutex);
  // Large units, so that few allocations need a system call.
  if (boost::icl::contains(state_->reserved, range) || state_->reserve_in_units(start, size, size_t{1} << 30) ||
      state_->reserve_in_units(start, size, getpagesize())) {
    return true;
  }
  state_->contested += range;
  return false;
}

bool AddressSpace::is_workers(CUdeviceptr address) const {
  const std::lock_guard lock(state_->mutex);
  if (boost::icl::contains(state_->reserved, address)) return true;
  if (!boost::icl::contains(state_->contested, address)) return false;
  if (is_readable(address)) refuse("an address that is both this process's own memory and the device's");
  return true;
}

void AddressSpace::show(void* pages, size_t size, CUdeviceptr at) {
  // An old size of zero makes a second mapping of the same pages.
  if (mremap(pages, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, reinterpret_cast<void*>(at)) == MAP_FAILED) {
    throw_errno("cannot map pinned memory");
  }
}

void AddressSpace::hide(CUdeviceptr at, size_t size) {
  if (mmap(reinterpret_cast<void*>(at), size, PROT_NONE, kReservation | MAP_FIXED, -1, 0) == MAP_FAILED) {
    throw_errno("cannot unmap pinned memory");
  }
}

}  // namespace calrun::shim::cuda
