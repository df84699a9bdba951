#pragma once

#include <map>
#include <vector>

#include "daemon/cuda/driver.h"

namespace calrun::worker::cuda {

// A client's options for the compiler, with log buffers of the worker's own. The driver writes into both.
class JitOptions {
 public:
  explicit JitOptions(Reader& in);
  JitOptions(const JitOptions&) = delete;
  JitOptions& operator=(const JitOptions&) = delete;

  unsigned count() const { return options_.size(); }
  CUjit_option* options() { return options_.empty() ? nullptr : options_.data(); }
  void** values() { return values_.empty() ? nullptr : values_.data(); }
  // The values, and the text in each log buffer.
  void report(Writer& out) const;

 private:
  std::vector<CUjit_option> options_;
  std::vector<void*> values_;
  std::map<size_t, std::vector<char>> logs_;
};

}  // namespace calrun::worker::cuda
