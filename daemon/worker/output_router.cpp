#include "daemon/worker/output_router.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdio>
#include <thread>

#include <algorithm>
#include "protocol/base/error.h"
#include "protocol/base/limits.h"
#include "protocol/base/log.h"

namespace calrun::worker {

// A file, because a pipe would block the driver when it is full.
void OutputRouter::take_over_stdout() {
  capture_ = Descriptor(memfd_create("calrun-output", MFD_CLOEXEC));
  if (!capture_ || fcntl(capture_.get(), F_SETFL, O_APPEND) != 0 || dup2(capture_.get(), STDOUT_FILENO) < 0)
    throw_errno("cannot catch kernel output");
}

void OutputRouter::enrol(const Client& client) {
  const std::lock_guard lock(mutex_);
  if (!enrolled_.insert(client).second || enrolled_.size() == 1) return;
  for (const Client& each : enrolled_) each->layout().shares_output = true;
}

void OutputRouter::leave(const Client& client) {
  const std::lock_guard lock(mutex_);
  if (holder_ == client && !holder_left_) holder_left_ = Clock::now();
  if (enrolled_.erase(client) != 0 && enrolled_.size() == 1 && holder_ != client)
    (*enrolled_.begin())->layout().shares_output = false;
}

void OutputRouter::poll() {
  std::unique_lock lock(mutex_);
  if (holder_left_ && Clock::now() - *holder_left_ >= std::chrono::seconds(3)) leases_ = 0;
  // The holder's running kernel may be waiting for its next one.
  std::stable_partition(waiters_.begin(), waiters_.end(), [&](const Waiter& waiter) {
    return leases_ != 0 && waiter.client == holder_ && Clock::now() - waiter.since >= std::chrono::seconds(1);
  });
  admit_waiters(lock);
}

OutputRouter::Lease OutputRouter::try_lease(const Client& client, bool jumps_queue) {
  const std::lock_guard lock(mutex_);
  return jumps_queue || waiters_.empty() ? admit(client) : nullptr;
}

void OutputRouter::ask_for_lease(const Client& client, std::function<void(Lease)> granted) {
  std::unique_lock lock(mutex_);
  waiters_.push_back({client, std::move(granted)});
  admit_waiters(lock);
}

OutputRouter::Lease OutputRouter::admit(const Client& client) {
  if (holder_ && holder_ != client) return nullptr;
  if (leases_++ == 0) {
    holder_ = client;
    if (const std::string stray = read_captured(); !stray.empty())
      log::warning("the driver printed this for no known client: {}", trim(stray));
    // Or all clients' text would add up to a limit on file sizes.
    if (collected_ != 0 && ftruncate(capture_.get(), 0) == 0) collected_ = 0;
  }
  return {this, [client](OutputRouter* router) { router->end_lease(client); }};
}

void OutputRouter::admit_waiters(std::unique_lock<std::mutex>& lock) {
  if (leases_ == 0) {
    holder_ = nullptr;
    holder_left_.reset();
  }
  std::vector<std::pair<Waiter, Lease>> admitted;
  for (Lease lease; !waiters_.empty() && (lease = admit(waiters_.front().client)); waiters_.pop_front())
    admitted.emplace_back(std::move(waiters_.front()), std::move(lease));
  lock.unlock();
  for (auto& [waiter, lease] : admitted) waiter.granted(std::move(lease));
}

void OutputRouter::end_lease(const Client& client) {
  std::unique_lock lock(mutex_);
  if (holder_ != client) return;
  client->add_text(kKernelOutput, read_captured());
  --leases_;
  admit_waiters(lock);
}

void OutputRouter::collect(const Client& client) {
  const std::lock_guard lock(mutex_);
  if (holder_ == client) client->add_text(kKernelOutput, read_captured());
}

std::string OutputRouter::read_captured() {
  fflush(stdout);
  struct stat facts {};
  if (fstat(capture_.get(), &facts) != 0 || facts.st_size <= collected_) return {};
  std::string output(static_cast<size_t>(facts.st_size - collected_), '\0');
  output.resize(
      static_cast<size_t>(std::max<ssize_t>(pread(capture_.get(), output.data(), output.size(), collected_), 0)));
  collected_ += static_cast<off_t>(output.size());
  // Not truncated: the driver may be appending.
  fallocate(capture_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, collected_);
  return output;
}

}  // namespace calrun::worker
