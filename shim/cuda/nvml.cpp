// Under a memory limit NVML tells of the workload's memory, because PyTorch, vLLM and nvidia-smi ask there.

#include <dlfcn.h>

#include "protocol/base/log.h"
#include "protocol/config/job.h"
#include "protocol/cuda/descriptor.h"
#include "shim/core/first_time.h"
#include "shim/core/libraries.h"
#include "shim/core/preferences.h"
#include "shim/cuda/front.h"
#include "shim/direct/stand_ins.h"

namespace calrun::shim::cuda {
namespace {

using calrun::cuda::kDescriptor;

constexpr int kNvmlLibraryNotFound = 12;
constexpr int kNvmlUnknownError = 999;

struct NvmlMemory {
  uint64_t total, free, used;
};
struct NvmlMemory2 {
  unsigned version;
  uint64_t total, reserved, free, used;
};

std::atomic<void*> opened_nvml{nullptr};

void apply_limit(uint64_t& total, uint64_t& free, uint64_t& used, uint64_t* reserved) {
  const Environment environment = current_environment();
  const Settings settings = read_settings(environment);
  if (!settings.memory_limit) return;
  Writer request;
  request.put_array(workload_of(environment));
  uint64_t held = 0;
  Amount allowed = settings.memory_limit;
  try {
    Descriptor socket;
    const Message answer = request_of_service(socket, settings, environment, MessageKind::kUsage, request.bytes());
    Reader usage(answer.payload);
    held = usage.get<uint64_t>();
    if (const auto change = usage.get<PolicyChange>(); (change.fields & PolicyChange::kMemoryLimit) != 0)
      allowed = change.memory_limit;
  } catch (const Error& error) {
    if (is_first_time(error.what())) log::warning("NVML cannot tell what this workload holds: {}", error.what());
  }
  const uint64_t limit = allowed ? allowed.of(total) : total;
  if (limit >= total) return;
  total = limit;
  free = std::min(free, limit - std::min(limit, held));
  used = total - free;
  if (reserved != nullptr) *reserved = 0;
}

int ask_nvml(const char* name, void* device, void* memory) {
  try {
    void* library =
        opened_nvml != nullptr ? opened_nvml.load() : open_library("libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (function == nullptr) return kNvmlLibraryNotFound;
    if (const int status = reinterpret_cast<int (*)(void*, void*)>(function)(device, memory)) return status;
    if (std::string_view(name).ends_with("_v2")) {
      auto& figures = *static_cast<NvmlMemory2*>(memory);
      apply_limit(figures.total, figures.free, figures.used, &figures.reserved);
    } else {
      auto& figures = *static_cast<NvmlMemory*>(memory);
      apply_limit(figures.total, figures.free, figures.used, nullptr);
    }
    return 0;
  } catch (const std::exception& error) {
    log::error("{} fails: {}", name, error.what());
    return kNvmlUnknownError;
  }
}

const StandIn kForNvml(kDescriptor.library_prefixes[1], [](const char* name, int flags, const void* caller) {
  if (!has_front(kDescriptor) || !read_settings(current_environment()).memory_limit) return name;
  void* library = search_and_open(name, caller, RTLD_LAZY | (flags & RTLD_NOLOAD));
  if (library == nullptr || (opened_nvml != nullptr && opened_nvml != library)) return name;
  opened_nvml = library;
  constexpr const char* kView = "libcalrun_view_nvml.so";
  load_view(kView, front_library(kDescriptor), library);
  return kView;
});

}  // namespace
}  // namespace calrun::shim::cuda

// For the front, which finds it by name.
extern "C" __attribute__((visibility("default"))) const void* calrun_nvml_table() {
  static constexpr calrun::shim::cuda::AskNvml kAsk = calrun::shim::cuda::ask_nvml;
  return &kAsk;
}
