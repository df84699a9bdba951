#pragma once

#include <mutex>

#include "protocol/opencl/build_files.h"

namespace calrun::worker::opencl {

// Has a compiler on the calling thread find what the client has read: in the client's directory if the worker sees the
// same files there, and else in a copy of them. For a thread that ends afterwards.
class BuildPlace {
 public:
  // Throws Explained with `failure` if neither will do.
  BuildPlace(const calrun::opencl::BuildFiles& files, int32_t failure);
  BuildPlace(const BuildPlace&) = delete;
  BuildPlace& operator=(const BuildPlace&) = delete;
  ~BuildPlace();

  // The compiler then needs the options for a copy.
  bool is_copy() const { return !root_.empty(); }
  // Whether it has had the client's files all along.
  bool is_unchanged() const;

 private:
  // Nothing if one differs from the client's.
  std::optional<std::vector<int64_t>> times_of_change() const;
  void make_copy();

  const calrun::opencl::BuildFiles& files_;
  const std::optional<std::vector<int64_t>> times_ = times_of_change();
  std::string root_;
  std::unique_lock<std::mutex> process_lock_;
};

}  // namespace calrun::worker::opencl
