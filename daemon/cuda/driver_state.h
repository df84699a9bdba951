#pragma once

// What all of a worker's CUDA clients share. Any thread may use it.

#include <deque>
#include <map>
#include <memory>

#include "daemon/cuda/device_mask.h"
#include "daemon/cuda/driver.h"
#include "daemon/worker/reaper.h"
#include "daemon/worker/tenant.h"

namespace calrun::worker::cuda {

// Never the same twice in this worker.
uint64_t next_id();

// A hold on a device's primary context, which is the one real context there.
using RealContext = std::shared_ptr<CUctx_st>;

class Device {
 public:
  Device(CUdevice real, WorkerCounters& counters);

  SharedDevice& enrol_in(WorkerState& worker);
  // Once it is enrolled, as every device of a client's is.
  SharedDevice& shared() const { return *shared_; }
  bool is_exclusive() const;

  RealContext hold_context();
  // Whether that is sure not to wait.
  bool has_context() const { return has_kept_; }
  // These need the device's context to be current.
  // What a client that has set nothing sees.
  size_t first_limit(CUlimit limit);
  // The printf and malloc limits, once a kernel has used them.
  struct IsFixed : std::exception {};
  // Sizes only grow, so that no client can shrink another's. Returns what the asking client is to see.
  size_t raise_limit(CUlimit limit, size_t value);
  // Makes the context as new, if the caller's hold on it is the only one.
  bool renew_context();

  const CUdevice handle;
  const int architecture;
  const bool reaches_pageable;
  // Then the printf limit is fixed until the context is renewed.
  std::atomic<bool> has_printed{false};
  // The client whose graphs took memory last.
  std::atomic<uint64_t> user_of_graph_memory{0};

 private:
  WorkerCounters& counters_;
  std::atomic<SharedDevice*> shared_{nullptr};
  std::mutex raising_;
  std::mutex mutex_;
  std::weak_ptr<CUctx_st> context_;
  // Keeps the context warm between clients, unless that would lock others out.
  RealContext kept_;
  std::atomic<bool> has_kept_{false};
  std::map<CUlimit, size_t> first_limits_;
};

// The driver opens no IPC handle in the process that made it, so clients of one worker find the object here.
class Exports {
 public:
  struct Export {
    std::weak_ptr<void> object;
    uint64_t exporter = 0;
    // For memory.
    Device* device = nullptr;
    CUdeviceptr start = 0;
    size_t size = 0;
  };

  void add(Bytes handle, Export entry);
  // With a null object if there is none.
  std::pair<std::shared_ptr<void>, Export> find(Bytes handle);

 private:
  std::mutex mutex_;
  std::map<std::vector<std::byte>, Export> entries_;
  size_t next_sweep_ = 0;
};

class DriverState {
 public:
  explicit DriverState(WorkerCounters& counters) : counters_(counters) {}

  // Starts the driver on first use. Throws what its cuInit gives.
  std::vector<Device*> devices_for(const char* mask, const char* order);

  // Has the reaper call `release` with the context current.
  void release_later(RealContext context, Reaper::Job job);
  void release_later(RealContext context, std::function<void()> release) {
    release_later(std::move(context), Reaper::Job{std::move(release)});
  }

  Reaper reaper;
  Exports exports;
  std::atomic<size_t> clients{0};

 private:
  void start();

  WorkerCounters& counters_;
  std::mutex mutex_;
  std::deque<Device> devices_;
  std::vector<DeviceIdentity> identities_;
};

}  // namespace calrun::worker::cuda
