#pragma once

// Events that the supervisor waits for. Destroying a watch cancels it, also from within its own handler.

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>

#include "protocol/base/descriptor.h"

namespace boost::asio {
class io_context;
}

namespace calrun::supervisor {

using EventLoop = boost::asio::io_context;
using Handler = std::function<void()>;

// Owns a descriptor. Each call waits once.
class DescriptorWatch {
 public:
  DescriptorWatch(EventLoop& loop, Descriptor descriptor);

  int get() const;
  void when_readable(Handler handler);
  void when_writable(Handler handler);
  // Reads nothing, so another process may be using the socket.
  void when_hung_up(Handler handler);

 private:
  struct Stream;
  std::shared_ptr<Stream> stream_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);

  // Replaces any earlier wait.
  void after(std::chrono::milliseconds delay, Handler handler);

 private:
  struct Clockwork;
  std::shared_ptr<Clockwork> clockwork_;
};

// Calls the handler when a process has ended. A stopped process is alive.
class ProcessWatch {
 public:
  ProcessWatch(EventLoop& loop, pid_t process, Handler ended);

 private:
  void poll();

  pid_t process_;
  Handler ended_;
  std::unique_ptr<DescriptorWatch> pidfd_;
  Timer timer_;
};

}  // namespace calrun::supervisor
