#include "daemon/supervisor/watch.h"

#include <poll.h>
#include <sys/syscall.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>

namespace calrun::supervisor {
namespace {

using Waits = boost::asio::posix::stream_descriptor;

// Asio still runs a handler that was already due when its object was destroyed.
auto while_alive(std::weak_ptr<void> owner, Handler handler) {
  return [owner = std::move(owner), handler = std::move(handler)](const boost::system::error_code& error) {
    if (!error && !owner.expired()) handler();
  };
}

}  // namespace

struct DescriptorWatch::Stream : Waits, std::enable_shared_from_this<Stream> {
  using Waits::Waits;

  // Asio may report what was due for a closed descriptor to the next one that it is given, so the kernel is asked too.
  void await(wait_type kind, short events, Handler handler) {
    async_wait(kind, while_alive(weak_from_this(), [this, kind, events, handler = std::move(handler)] {
                 pollfd watched{native_handle(), events, 0};
                 if (::poll(&watched, 1, 0) > 0) return handler();
                 await(kind, events, handler);
               }));
  }
};

DescriptorWatch::DescriptorWatch(EventLoop& loop, Descriptor descriptor)
    : stream_(std::make_shared<Stream>(loop, descriptor.get())) {
  descriptor.release();
}

int DescriptorWatch::get() const { return stream_->native_handle(); }

void DescriptorWatch::when_readable(Handler handler) { stream_->await(Waits::wait_read, POLLIN, std::move(handler)); }

void DescriptorWatch::when_writable(Handler handler) { stream_->await(Waits::wait_write, POLLOUT, std::move(handler)); }

void DescriptorWatch::when_hung_up(Handler handler) { stream_->await(Waits::wait_error, POLLHUP, std::move(handler)); }

struct Timer::Clockwork : boost::asio::steady_timer {
  using boost::asio::steady_timer::steady_timer;
};

Timer::Timer(EventLoop& loop) : clockwork_(std::make_shared<Clockwork>(loop)) {}

void Timer::after(std::chrono::milliseconds delay, Handler handler) {
  clockwork_->expires_after(delay);
  clockwork_->async_wait(while_alive(clockwork_, std::move(handler)));
}

ProcessWatch::ProcessWatch(EventLoop& loop, pid_t process, Handler ended)
    : process_(process), ended_(std::move(ended)), timer_(loop) {
  // The same on every architecture. The headers that go with glibc 2.28 lack it.
  constexpr long kPidfdOpen = 434;
  if (Descriptor pidfd{static_cast<int>(syscall(kPidfdOpen, process, 0))}) {
    pidfd_ = std::make_unique<DescriptorWatch>(loop, std::move(pidfd));
    pidfd_->when_readable(ended_);
  } else {
    // The process has gone already, or the kernel is older than 5.3.
    poll();
  }
}

void ProcessWatch::poll() {
  if (kill(process_, 0) != 0 && errno == ESRCH) return timer_.after({}, ended_);
  timer_.after(std::chrono::milliseconds(250), [this] { poll(); });
}

}  // namespace calrun::supervisor
