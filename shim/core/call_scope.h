#pragma once

// Records API calls for `--trace` and `--summary`.

#include <cstdint>

#include "protocol/ipc/commands.h"

namespace calrun::shim {

// One lives for the whole of each entry point.
class CallScope {
 public:
  // `function` is a literal.
  explicit CallScope(const char* function) {
    if (kIsRecording) [[unlikely]]
      begin(function);
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() {
    if (function_ != nullptr) [[unlikely]]
      end();
  }

  static bool is_recording() { return kIsRecording; }
  static void note_round_trip();
  static void note_direct(Api api);

 private:
  void begin(const char* function);
  void end() const;

  static const bool kIsRecording;
  const char* function_ = nullptr;
  uint64_t start_ = 0;
  uint64_t earlier_round_trips_ = 0;
};

}  // namespace calrun::shim
