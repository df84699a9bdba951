#include "daemon/worker/print_desk.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdio>
#include <thread>

#include "protocol/error.h"
#include "protocol/limits.h"
#include "protocol/log.h"

namespace calrun::worker {

void keep_output(std::vector<std::byte>& kept, std::span<const std::byte> more) {
  if (kept.size() + more.size() <= limits::kUnreadReplyBytes / 2) kept.insert(kept.end(), more.begin(), more.end());
}

// A file, because a pipe would block the driver when it is full.
PrintDesk::PrintDesk() : capture_(memfd_create("calrun-output", MFD_CLOEXEC)) {
  if (!capture_ || fcntl(capture_.get(), F_SETFL, O_APPEND) != 0 || dup2(capture_.get(), STDOUT_FILENO) < 0) {
    throw_errno("cannot catch kernel output");
  }
}

bool PrintDesk::try_begin(ClientId client) {
  const std::lock_guard lock(mutex_);
  return waiters_.empty() && admit(client);
}

void PrintDesk::begin(ClientId client, std::function<void()> granted) {
  std::unique_lock lock(mutex_);
  if (waiters_.empty() && admit(client)) {
    lock.unlock();
    granted();
  } else {
    waiters_.push_back({client, std::move(granted)});
  }
}

bool PrintDesk::await_turn(ClientId client, const std::function<void()>& meanwhile) {
  using namespace std::chrono_literals;
  if (try_begin(client)) return true;
  enum State { kWaiting, kGranted, kGivenUp };
  const auto state = std::make_shared<std::atomic<State>>(kWaiting);
  begin(client, [this, client, state] {
    if (state->exchange(kGranted) == kGivenUp) end(client);
  });
  for (const auto deadline = Clock::now() + 5s; *state == kWaiting && Clock::now() < deadline;) {
    meanwhile();
    poll();
    std::this_thread::sleep_for(50us);
  }
  return state->exchange(kGivenUp) == kGranted;
}

void PrintDesk::end(ClientId client) {
  std::unique_lock lock(mutex_);
  if (turns_ == 0 || holder_ != client) return;
  --turns_;
  admit_waiters(lock);
}

void PrintDesk::leave(ClientId client) {
  const std::lock_guard lock(mutex_);
  if (turns_ != 0 && holder_ == client && !holder_left_) holder_left_ = Clock::now();
}

void PrintDesk::poll() {
  std::unique_lock lock(mutex_);
  if (!holder_left_ || Clock::now() - *holder_left_ < std::chrono::seconds(3)) return;
  turns_ = 0;
  admit_waiters(lock);
}

void PrintDesk::admit_waiters(std::unique_lock<std::mutex>& lock) {
  if (turns_ == 0) holder_left_.reset();
  std::vector<std::function<void()>> admitted;
  for (; !waiters_.empty() && admit(waiters_.front().client); waiters_.pop_front()) {
    admitted.push_back(std::move(waiters_.front().granted));
  }
  lock.unlock();
  for (const auto& granted : admitted) granted();
}

bool PrintDesk::admit(ClientId client) {
  if (turns_ != 0 && holder_ != client) return false;
  if (turns_++ == 0) {
    holder_ = client;
    const std::vector<std::byte> stray = read_captured();
    if (!stray.empty()) {
      log::warning("the driver printed this for no known client: {}",
                   trim({reinterpret_cast<const char*>(stray.data()), stray.size()}));
    }
  }
  return true;
}

std::vector<std::byte> PrintDesk::collect(ClientId client) {
  const std::lock_guard lock(mutex_);
  return holder_ == client ? read_captured() : std::vector<std::byte>();
}

std::vector<std::byte> PrintDesk::read_captured() {
  fflush(stdout);
  struct stat facts {};
  if (fstat(capture_.get(), &facts) != 0 || facts.st_size <= collected_) return {};
  std::vector<std::byte> output(static_cast<size_t>(facts.st_size - collected_));
  output.resize(
      static_cast<size_t>(std::max<ssize_t>(pread(capture_.get(), output.data(), output.size(), collected_), 0)));
  collected_ += static_cast<off_t>(output.size());
  // Not truncated: the driver may be appending.
  fallocate(capture_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, collected_);
  return output;
}

}  // namespace calrun::worker
