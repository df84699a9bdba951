#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <initializer_list>

#include "protocol/base/descriptor.h"
#include "protocol/base/error.h"

namespace calrun::cli {

// While it lives, these signals come through a descriptor.
class CaughtSignals {
 public:
  explicit CaughtSignals(std::initializer_list<int> numbers) {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int number : numbers) sigaddset(&caught, number);
    file_ = Descriptor(signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!file_) throw_errno("cannot watch for signals");
    sigprocmask(SIG_BLOCK, &caught, &before_);
  }
  CaughtSignals(const CaughtSignals&) = delete;
  CaughtSignals& operator=(const CaughtSignals&) = delete;
  ~CaughtSignals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

  int descriptor() const { return file_.get(); }
  // With the number 0 if there is none.
  signalfd_siginfo take() const {
    signalfd_siginfo signal{};
    return read(file_.get(), &signal, sizeof signal) == sizeof signal ? signal : signalfd_siginfo{};
  }

  // Has a caught signal take its usual effect now.
  static void obey(int number) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &one, nullptr);
    sigprocmask(SIG_BLOCK, &one, nullptr);
  }

 private:
  Descriptor file_;
  sigset_t before_{};
};

}  // namespace calrun::cli
