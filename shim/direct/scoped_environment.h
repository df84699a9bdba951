#pragma once

#include "protocol/config/environment.h"

namespace calrun::shim {

// The environment as the vendor's library is to see it while it starts. Afterwards the program's children find calrun's
// variables again.
//
// Another thread may be in getenv, under which setenv could free the list. So this points `environ` at a new list, and
// never frees or changes an old one.
class ScopedEnvironment {
 public:
  explicit ScopedEnvironment(Environment wanted) : wanted_(std::move(wanted)) { apply(before_, wanted_); }
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
  ~ScopedEnvironment() { apply(wanted_, before_); }

 private:
  // Only what differs between the two, so that whatever the library or the program has set meanwhile stays.
  static void apply(const Environment& from, const Environment& to);

  const Environment before_ = current_environment();
  const Environment wanted_;
};

}  // namespace calrun::shim
