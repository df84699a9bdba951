#include "shim/core/address_space.h"

#include <sys/mman.h>

#include <array>
#include <boost/icl/interval_set.hpp>
#include <mutex>

#include "protocol/base/descriptor.h"
#include "protocol/base/error.h"
#include "protocol/base/rounding.h"

namespace calrun::shim {
namespace {

using Addresses = boost::icl::interval_set<uint64_t>;
constexpr int kReservation = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

bool reserve(uint64_t start, size_t size) {
  auto* wanted = reinterpret_cast<void*>(start);
  void* got = mmap(wanted, size, PROT_NONE, kReservation | MAP_FIXED_NOREPLACE, -1, 0);
  // Kernels before 4.17 take the address for a hint.
  if (got != wanted && got != MAP_FAILED) munmap(got, size);
  return got == wanted;
}

}  // namespace

bool is_readable(const void* start, size_t size) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw_errno("cannot tell whether memory can be read");
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  return write(writer.get(), start, size) == static_cast<ssize_t>(size);
}

struct AddressSpace::State {
  bool reserve_in_units(uint64_t start, size_t size, size_t unit) {
    Addresses missing(Addresses::interval_type::right_open(start / unit * unit, rounded_up(start + size, unit)));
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

bool AddressSpace::claim(uint64_t start, size_t size) {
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

AddressSpace::Owner AddressSpace::owner_of(uint64_t address) const {
  const std::lock_guard lock(state_->mutex);
  if (boost::icl::contains(state_->reserved, address)) return Owner::kWorker;
  if (!boost::icl::contains(state_->contested, address)) return Owner::kApplication;
  return is_readable(reinterpret_cast<const void*>(address), 1) ? Owner::kBoth : Owner::kWorker;
}

void AddressSpace::show(void* pages, size_t size, uint64_t at) {
  // An old size of zero makes a second mapping of the same pages.
  if (mremap(pages, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, reinterpret_cast<void*>(at)) == MAP_FAILED) {
    throw_errno("cannot map pinned memory");
  }
}

void AddressSpace::hide(uint64_t at, size_t size) {
  if (mmap(reinterpret_cast<void*>(at), size, PROT_NONE, kReservation | MAP_FIXED, -1, 0) == MAP_FAILED) {
    throw_errno("cannot unmap pinned memory");
  }
}

}  // namespace calrun::shim
