#pragma once

#include <string>
#include <utility>

#include "generated/cuda/driver.h"
#include "protocol/cuda/descriptor.h"
#include "protocol/cuda/messages.h"

namespace calrun::worker::cuda {

using namespace calrun::cuda;

[[noreturn]] void refuse(std::string_view what);

struct Library {
  Driver functions;
  // Empty if there is no driver, and then `problem` says why.
  std::string path;
  std::string problem;
};

// Loads the driver on first use.
const Library& library();
inline const Driver& driver() { return library().functions; }

// Asks the driver only if the calling thread has another. Returns that one.
CUcontext make_current(CUcontext context);

class Current {
 public:
  explicit Current(CUcontext context) : before_(make_current(context)) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() { make_current(before_); }

 private:
  CUcontext before_;
};

}  // namespace calrun::worker::cuda
