#include "shim/core/threads.h"

#include <pthread.h>

#include <unistd.h>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "protocol/base/log.h"
#include "shim/core/channel.h"
#include "shim/core/per_process.h"

namespace calrun::shim {
namespace {

// A new thread inherits this mask, so the application's signals never go to a thread of ours.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // These belong to the code that causes them, and callbacks of managed runtimes rely on handling them.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

void run_and_log(const std::function<void()>& work) {
  try {
    work();
  } catch (const Disconnected&) {
    // Logged already, and every wait reports it.
  } catch (const std::exception& error) {
    log::error("{}", error.what());
  }
}

void at_exit(std::function<void()> action) {
  using Entry = std::pair<pid_t, std::function<void()>>;
  const auto run = [](int /*status*/, void* given) {
    if (const auto& [process, work] = *static_cast<Entry*>(given); process == getpid()) work();
  };
  on_exit(run, make_lasting<Entry>(getpid(), std::move(action)));
}

void start_thread(const char* name, std::function<void()> work) {
  const SignalsBlocked blocked;
  std::thread([name, work = std::move(work)] {
    pthread_setname_np(pthread_self(), name);
    work();
  }).detach();
}

}  // namespace calrun::shim
