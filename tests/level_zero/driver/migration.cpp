// Shared memory on a card: closed to the host from a submission until the host touches it. Each move is reported.

#include <sys/mman.h>

#include <csignal>

#include "tests/level_zero/driver/memory.h"

namespace calrun::ze_test {
namespace {

// The driver's own thread may fault while it has the driver's lock, so these have another.
struct OnDevice {
  std::mutex lock;
  std::map<std::byte*, size_t, std::greater<>> sizes;
  struct sigaction displaced {};
};

void come_to_host(int signal, siginfo_t* info, void* /*context*/) {
  auto& on_device = the<OnDevice>();
  const std::lock_guard lock(on_device.lock);
  auto* address = static_cast<std::byte*>(info->si_addr);
  const auto found = on_device.sizes.lower_bound(address);
  if (found == on_device.sizes.end() || address >= found->first + found->second) {
    sigaction(signal, &on_device.displaced, nullptr);
    return;
  }
  mprotect(found->first, found->second, PROT_READ | PROT_WRITE);
  on_device.sizes.erase(found);
  report("migrated to-host");
}

}  // namespace

bool Allocation::is_on_device() const {
  if (type != ZE_MEMORY_TYPE_SHARED) return type == ZE_MEMORY_TYPE_DEVICE;
  const std::lock_guard lock(the<OnDevice>().lock);
  return the<OnDevice>().sizes.contains(base);
}

void Allocation::migrate() const {
  if (type != ZE_MEMORY_TYPE_SHARED || !device || !driver().identity.is_card() || is_on_device()) return;
  auto& on_device = the<OnDevice>();
  struct sigaction ours {};
  ours.sa_sigaction = come_to_host;
  ours.sa_flags = SA_SIGINFO;
  struct sigaction before {};
  std::unique_lock lock(on_device.lock);
  sigaction(SIGSEGV, &ours, &before);
  if (before.sa_sigaction != come_to_host) on_device.displaced = before;
  on_device.sizes[base] = round_up(size, kHostPage);
  lock.unlock();
  protect();
  report("migrated to-device");
}

Allocation::~Allocation() {
  if (file >= 0) close(file);
  const std::lock_guard lock(the<OnDevice>().lock);
  if (type == ZE_MEMORY_TYPE_SHARED) the<OnDevice>().sizes.erase(base);
}

}  // namespace calrun::ze_test
