#pragma once

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {

// A hold whose end has the reaper call `release`.
std::shared_ptr<void> released_later(DriverState& driver_state, RealContext context, Reaper::Job job);
inline std::shared_ptr<void> released_later(DriverState& driver_state, RealContext context,
                                            std::function<void()> release) {
  return released_later(driver_state, std::move(context), Reaper::Job{std::move(release)});
}

// Work on a stream of the worker's own. Any thread may use one.
class OwnWork {
 public:
  OwnWork(CUcontext context, const std::function<CUresult(CUstream)>& enqueue);
  OwnWork(const OwnWork&) = delete;
  OwnWork& operator=(const OwnWork&) = delete;
  ~OwnWork() { finish(); }

  static std::unique_ptr<OwnWork> clear(CUcontext context, CUdeviceptr start, size_t size);

  CUresult finish();

 private:
  CUcontext context_;
  CUstream stream_ = nullptr;
  CUresult status_;
};

// For the reaper: the driver may give their memory to another client.
void clear_and_destroy(CUarray array);
void clear_and_destroy(CUmipmappedArray array);

}  // namespace calrun::worker::cuda
