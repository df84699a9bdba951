#include "daemon/supervisor/error_relay.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <climits>

#include <tuple>
#include "protocol/base/error.h"

namespace calrun::supervisor {

ErrorRelay::ErrorRelay() : target_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)), requests_(eventfd(0, EFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (!target_ || !requests_ || pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot take over stderr");
  source_ = Descriptor(ends[0]);
  dup2(Descriptor(ends[1]).get(), STDERR_FILENO);
  thread_ = std::thread([this] { relay(); });
}

ErrorRelay::~ErrorRelay() {
  request(kEnd);
  thread_.join();
  dup2(target_.get(), STDERR_FILENO);
}

void ErrorRelay::request(uint64_t what) { eventfd_write(requests_.get(), what); }

void ErrorRelay::relay() {
  constexpr int kPatienceMilliseconds = 200;
  std::array<char, PIPE_BUF> piece{};
  for (bool is_stalled = false;;) {
    std::array<pollfd, 2> watched{{{source_.get(), POLLIN, 0}, {requests_.get(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    if (eventfd_t what = 0; (watched[0].revents & POLLIN) != 0) {
      const ssize_t size = read(source_.get(), piece.data(), piece.size());
      pollfd room{target_.get(), POLLOUT, 0};
      is_stalled = TEMP_FAILURE_RETRY(poll(&room, 1, is_stalled ? 0 : kPatienceMilliseconds)) == 0;
      if (!is_stalled && size > 0) std::ignore = write(target_.get(), piece.data(), size);
    } else if (watched[1].revents != 0 && eventfd_read(requests_.get(), &what) == 0) {
      if (what >= kEnd) return;
      // Its number stays taken, as spawn() needs.
      dup3(Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), target_.get(), O_CLOEXEC);
    }
  }
}

}  // namespace calrun::supervisor
