#pragma once

#include <thread>

#include "protocol/base/descriptor.h"

namespace calrun::supervisor {

// The service's stderr is that of whoever started it, whose reader may stall. So the supervisor and its children write
// to a pipe, and this passes on what that stderr will take.
class ErrorRelay {
 public:
  ErrorRelay();
  ErrorRelay(const ErrorRelay&) = delete;
  ErrorRelay& operator=(const ErrorRelay&) = delete;
  // Passes on what is left, and gives the supervisor its stderr back.
  ~ErrorRelay();

  // Closes that stderr after the text so far: its reader waits until every writer has.
  void let_go() { request(kLetGo); }

 private:
  enum Request : uint64_t { kLetGo = 1, kEnd = uint64_t{1} << 32 };

  void request(uint64_t what);
  void relay();

  Descriptor target_;
  Descriptor source_;
  Descriptor requests_;
  std::thread thread_;
};

}  // namespace calrun::supervisor
