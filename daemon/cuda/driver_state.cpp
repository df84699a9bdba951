#include "daemon/cuda/driver_state.h"

#include "daemon/cuda/driver_text.h"
#include "protocol/base/log.h"
#include "protocol/cuda/device_facts.h"

namespace calrun::worker::cuda {
namespace {

DeviceIdentity identity_of(CUdevice device) {
  const policy::DeviceFacts facts = facts_of(driver(), device);
  return {name_of_gpu(facts.uuid), facts.bus_id};
}

}  // namespace

uint64_t next_id() {
  static std::atomic<uint64_t> made{0};
  return ++made;
}

Device::Device(CUdevice real, WorkerCounters& counters)
    : handle(real),
      architecture(ask(driver().cuDeviceGetAttribute, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, real)),
      reaches_pageable(ask(driver().cuDeviceGetAttribute, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, real) != 0),
      counters_(counters) {}

SharedDevice& Device::enrol_in(WorkerState& worker) {
  // What the cache keeps counts as free.
  const auto ask_free_memory = [this, &worker]() -> std::optional<uint64_t> {
    try {
      const RealContext context = hold_context();
      const Current current(context.get());
      size_t total = 0;
      const size_t free = ask(driver().cuMemGetInfo_v2, &total);
      return std::min(free + worker.cache.bytes_on(shared()), total);
    } catch (const Failure& failure) {
      return failure.status == CUDA_ERROR_OUT_OF_MEMORY ? std::optional<uint64_t>(0) : std::nullopt;
    }
  };
  shared_ = &worker.registry.enrol(this, [&] {
    policy::DeviceFacts facts = facts_of(driver(), handle);
    facts.ask_free_memory = ask_free_memory;
    return facts;
  });
  return shared();
}

bool Device::is_exclusive() const {
  return ask(driver().cuDeviceGetAttribute, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, handle) ==
         CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
}

RealContext Device::hold_context() {
  const std::lock_guard lock(mutex_);
  if (RealContext held = context_.lock()) return held;
  CUcontext real = nullptr;
  const CUresult status = driver().cuDevicePrimaryCtxRetain(&real, handle);
  if ((status == CUDA_ERROR_DEVICE_UNAVAILABLE || status == CUDA_ERROR_INVALID_DEVICE) && is_exclusive()) {
    throw Explained(status,
                    text("{} is in exclusive-process mode, and another process or worker holds it; clients share "
                         "a worker if their CAL_GROUP and driver variables are equal (see calrun --status)",
                         identity_of(handle).name));
  }
  check(status);
  ++counters_.contexts_created;
  RealContext held(real, [device = handle](CUcontext) { driver().cuDevicePrimaryCtxRelease_v2(device); });
  if (!is_exclusive()) kept_ = held;
  has_kept_ = kept_ != nullptr;
  context_ = held;
  first_limits_.clear();
  return held;
}

bool Device::renew_context() {
  const std::lock_guard lock(mutex_);
  if (context_.use_count() != (kept_ ? 2 : 1)) return false;
  has_kept_ = has_printed = false;
  check(driver().cuDevicePrimaryCtxRelease_v2(handle));
  CUcontext real = ask(driver().cuDevicePrimaryCtxRetain, handle);
  check(driver().cuCtxSetCurrent(real));
  has_kept_ = kept_ != nullptr;
  ++counters_.contexts_created;
  // A device's primary context keeps its handle.
  require(real == context_.lock().get(), kDeviceLost);
  return true;
}

size_t Device::first_limit(CUlimit limit) {
  const size_t present = ask(driver().cuCtxGetLimit, limit);
  const std::lock_guard lock(mutex_);
  return first_limits_.try_emplace(limit, present).first->second;
}

size_t Device::raise_limit(CUlimit limit, size_t value) {
  first_limit(limit);
  const std::lock_guard lock(raising_);
  if (value < ask(driver().cuCtxGetLimit, limit)) return value;
  if (value > ask(driver().cuCtxGetLimit, limit)) {
    const CUresult status = driver().cuCtxSetLimit(limit, value);
    if (status == CUDA_ERROR_INVALID_VALUE &&
        (limit == CU_LIMIT_PRINTF_FIFO_SIZE || limit == CU_LIMIT_MALLOC_HEAP_SIZE)) {
      throw IsFixed();
    }
    check(status);
  }
  return ask(driver().cuCtxGetLimit, limit);
}

void Exports::add(Bytes handle, Export entry) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() > next_sweep_) {
    std::erase_if(entries_, [](const auto& old) { return old.second.object.expired(); });
    next_sweep_ = 2 * entries_.size();
  }
  entries_[{handle.begin(), handle.end()}] = std::move(entry);
}

std::pair<std::shared_ptr<void>, Exports::Export> Exports::find(Bytes handle) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find({handle.begin(), handle.end()});
  if (found == entries_.end()) return {};
  return {found->second.object.lock(), found->second};
}

void DriverState::start() {
  if (library().path.empty()) throw Explained(CUDA_ERROR_NO_DEVICE, library().problem);
  const int version = ask(driver().cuDriverGetVersion);
  if (version < kOldestSharedDriver) {
    throw Explained(CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER,
                    text("the driver is for CUDA {}.{}, and calrun needs 12.4 to learn a kernel's parameters; "
                         "{}",
                         version / 1000, version % 1000 / 10, kOtherRoute));
  }
  check(driver().cuInit(0));
  std::vector<DeviceIdentity> identities(ask(driver().cuDeviceGetCount));
  devices_.clear();
  for (size_t ordinal = 0; ordinal < identities.size(); ++ordinal) {
    identities[ordinal] = identity_of(devices_.emplace_back(ask(driver().cuDeviceGet, ordinal), counters_).handle);
  }
  identities_ = std::move(identities);
  listen_to_driver();
}

std::vector<Device*> DriverState::devices_for(const char* mask, const char* order) {
  const std::lock_guard lock(mutex_);
  if (identities_.empty()) start();
  // If the mask chose this worker, the driver has applied it.
  if (getenv(kMaskVariable) != nullptr) mask = order = nullptr;
  std::vector<Device*> visible;
  for (const size_t position : visible_devices(identities_, mask, order)) visible.push_back(&devices_[position]);
  require(!visible.empty(), CUDA_ERROR_NO_DEVICE);
  return visible;
}

void DriverState::release_later(RealContext context, Reaper::Job job) {
  job.release = [context = std::move(context), release = std::move(job.release)] {
    const Current current(context.get());
    release();
  };
  reaper.add(std::move(job));
}

}  // namespace calrun::worker::cuda
