#pragma once

#include <set>

#include "generated/opencl/routes.h"
#include "protocol/opencl/device_facts.h"
#include "shim/core/per_process.h"
#include "shim/direct/client.h"

namespace calrun::shim::opencl {

// What calrun keeps of a direct OpenCL process. Any thread may use it.
class DirectProcess : public DirectClient {
 public:
  // Joins the service on first use. Throws the API's code, also after an eviction.
  static DirectProcess& get() {
    auto& process = per_process<DirectProcess>();
    process.require_not_evicted();
    if (!process.is_admitted_) throw Failure(CL_PLATFORM_NOT_FOUND_KHR);
    return process;
  }

  DirectProcess();

  // For a sub-device, its root.
  SharedDevice& device(cl_device_id handle);
  // Its first.
  SharedDevice& device(cl_context context);

  // What its policy leaves it.
  std::vector<cl_platform_id> platforms;
  std::set<cl_device_id> hidden_devices;
  Charges objects;
  // SVM and USM.
  Charges allocations;

 private:
  std::map<cl_device_id, SharedDevice*> roots_;
  bool is_admitted_ = false;
};

}  // namespace calrun::shim::opencl
