#pragma once

// Records API calls for `--trace` and `--summary`.

#include <cstdint>

#include <string>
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
  // Says which kernel the present call launches. `ask` gives its name, and is called only for a recording.
  template <class Ask>
  static void note_kernel(const Ask& ask) {
    if (kIsRecording) [[unlikely]]
      name_kernel(ask());
  }
  static void note_direct(Api api);

 private:
  static void name_kernel(const std::string& name);
  void begin(const char* function);
  void end() const;

  static const bool kIsRecording;
  const char* function_ = nullptr;
  uint64_t start_ = 0;
  uint64_t earlier_round_trips_ = 0;
};

}  // namespace calrun::shim
