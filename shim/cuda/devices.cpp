// Starting up, errors' names, and what is known of devices without asking again.

#include <map>

#include "shim/core/per_process.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

struct KnownAnswers {
  std::mutex mutex;
  std::map<std::pair<CUdevice, CUdevice_attribute>, int> attributes;
  std::map<CUresult, std::string> descriptions;
};

}  // namespace

CUresult manual::cuInit(unsigned flags) {
  require(flags == 0);
  return Client::connected().start();
}

CUresult manual::cuGetErrorName(CUresult error, const char** name) {
  given(name) = name_of(error);
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult manual::cuGetErrorString(CUresult error, const char** description) {
  given(description) = nullptr;
  auto& known = per_process<KnownAnswers>();
  const std::lock_guard lock(known.mutex);
  try {
    if (!known.descriptions.contains(error)) {
      known.descriptions.emplace(error, Client::connected().call(Op::kDescribeError, error).payload.get_string());
    }
  } catch (const std::exception&) {
    // This is how a program reports that there is no service or driver, so it must work without them.
    return manual::cuGetErrorName(error, description);
  }
  *description = known.descriptions[error].c_str();
  return CUDA_SUCCESS;
}

CUresult manual::cuDeviceGetCount(int* count) {
  given(count) = Client::get().device_count;
  return CUDA_SUCCESS;
}

CUresult manual::cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  Client::get();
  require(value != nullptr);
  auto& known = per_process<KnownAnswers>();
  const std::lock_guard lock(known.mutex);
  const auto found = known.attributes.find({device, attribute});
  if (found != known.attributes.end()) {
    *value = found->second;
  } else {
    check(forward::cuDeviceGetAttribute(value, attribute, device));
    known.attributes[{device, attribute}] = *value;
  }
  return CUDA_SUCCESS;
}

}  // namespace calrun::shim::cuda
