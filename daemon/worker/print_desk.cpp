#include "daemon/worker/print_desk.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdio>
#include <thread>

#include "protocol/error.h"
#include "protocol/log.h"
#include "protocol/waiting.h"

namespace calrun::worker {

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
  enum State { kWaiting, kGranted, kGivenUp };
  const auto state = std::make_shared<std::atomic<State>>(kWaiting);
  begin(client, [this, state] {
    if (state->exchange(kGranted) == kGivenUp) end();
  });
  for (const auto deadline = Clock::now() + 5s; *state == kWaiting && Clock::now() < deadline;) {
    meanwhile();
    std::this_thread::sleep_for(50us);
  }
  return state->exchange(kGivenUp) == kGranted;
}

void PrintDesk::end() {
  std::vector<std::function<void()>> admitted;
  {
    const std::lock_guard lock(mutex_);
    --turns_;
    for (; !waiters_.empty() && admit(waiters_.front().client); waiters_.pop_front()) {
      admitted.push_back(std::move(waiters_.front().granted));
    }
  }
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

std::vector<std::byte> PrintDesk::collect() {
  const std::lock_guard lock(mutex_);
  return read_captured();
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
