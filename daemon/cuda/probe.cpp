#include <array>

#include "daemon/cli/probe/probe.h"
#include "daemon/worker/driver_library.h"
#include "generated/cuda/driver.h"
#include "protocol/cuda/device_facts.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/programs.h"

namespace calrun::probe {
namespace {

// The first `count` threads store `value`.
constexpr const char* kFillPtx = R"(.version 6.3
.target sm_50
.address_size 64
.visible .entry fill(.param .u64 out, .param .u32 value, .param .u32 count)
{
  .reg .pred %beyond;
  .reg .b32 %index, %word, %end;
  .reg .b64 %start, %place;
  ld.param.u64 %start, [out];
  ld.param.u32 %word, [value];
  ld.param.u32 %end, [count];
  mov.u32 %index, %tid.x;
  setp.ge.u32 %beyond, %index, %end;
  @%beyond ret;
  mad.wide.u32 %place, %index, 4, %start;
  st.u32 [%place], %word;
  ret;
}
)";

Bench set_up_cuda(void* library, CUdevice device) {
  CUcontext context = nullptr;
  CALRUN_CHECKED(cuDevicePrimaryCtxRetain, &context, device);
  CALRUN_CHECKED(cuCtxSetCurrent, context);
  CUmodule module = nullptr;
  CALRUN_CHECKED(cuModuleLoadData, &module, kFillPtx);
  CUfunction kernel = nullptr;
  CALRUN_CHECKED(cuModuleGetFunction, &kernel, module, "fill");
  CUdeviceptr memory = 0;
  CALRUN_CHECKED(cuMemAlloc_v2, &memory, kTestInts * sizeof(int));
  return {[=](std::span<const int> data) { CALRUN_CHECKED(cuMemcpyHtoD_v2, memory, data.data(), data.size_bytes()); },
          [=](std::span<int> data) { CALRUN_CHECKED(cuMemcpyDtoH_v2, data.data(), memory, data.size_bytes()); },
          [=]() mutable {
            int value = kAnswer;
            int count = 1;
            std::array<void*, 3> arguments = {&memory, &value, &count};
            CALRUN_CHECKED(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
          },
          [=] { CALRUN_CHECKED(cuStreamSynchronize, nullptr); },
          [=](std::atomic<bool>& flag) {
            const auto set = [](void* given) { *static_cast<std::atomic<bool>*>(given) = true; };
            CALRUN_CHECKED(cuLaunchHostFunc, nullptr, set, &flag);
          }};
}

// Nothing while another process has the device to itself. The context lasts only for the question.
std::optional<uint64_t> free_memory_of(const worker::cuda::Driver& driver, CUdevice device) {
  CUcontext context = nullptr;
  const CUresult status = driver.cuDevicePrimaryCtxRetain(&context, device);
  if (status != CUDA_SUCCESS) return status == CUDA_ERROR_OUT_OF_MEMORY ? std::optional<uint64_t>(0) : std::nullopt;
  size_t free = 0;
  size_t total = 0;
  driver.cuCtxSetCurrent(context);
  driver.cuMemGetInfo_v2(&free, &total);
  driver.cuDevicePrimaryCtxRelease_v2(device);
  return free;
}

void report_cuda_devices(void* library, bool waits_for_room) {
  worker::cuda::Driver driver;
  if (library != nullptr) worker::find_functions(driver, library);
  Writer report;
  try {
    cuda::check(driver.cuInit(0));
    const int count = cuda::ask(driver.cuDeviceGetCount);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      const CUdevice device = cuda::ask(driver.cuDeviceGet, ordinal);
      const policy::DeviceFacts facts = cuda::facts_of(driver, device);
      // A context takes a good part of a second, and with one device there is no choice.
      cuda::put_device_report(report, facts,
                              count > 1 || waits_for_room ? free_memory_of(driver, device) : facts.total_memory);
    }
  } catch (const Failure&) {
    // The client's own cuInit will say why.
    report.clear();
  }
  send_message(kInheritedSocket, MessageKind::kAccepted, report.bytes());
}

std::vector<FoundDevice> find_cuda_devices(void* library) {
  int version = 0;
  CALRUN_CHECKED(cuDriverGetVersion, &version);
  puts(text("driver: CUDA {}.{}{}", version / 1000, version % 1000 / 10,
            version < cuda::kOldestSharedDriver ? "; sharing needs 12.4, so programs go direct" : "")
           .c_str());
  CALRUN_CHECKED(cuInit, 0);
  int count = 0;
  CALRUN_CHECKED(cuDeviceGetCount, &count);
  std::vector<FoundDevice> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    std::array<char, 256> name{};
    size_t memory = 0;
    int mode = 0;
    CALRUN_CHECKED(cuDeviceGet, &device, ordinal);
    CALRUN_CHECKED(cuDeviceGetName, name.data(), name.size() - 1, device);
    CALRUN_CHECKED(cuDeviceTotalMem_v2, &memory, device);
    CALRUN_CHECKED(cuDeviceGetAttribute, &mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device);
    const char* advice = mode == CU_COMPUTEMODE_PROHIBITED ? "; nvidia-smi -c 0 allows its use"
                         : mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS
                             ? "; its clients must share one service and one worker"
                             : "";
    found.push_back({text("{}, GPU, {}, compute mode {}{}", name.data(), describe_bytes(memory),
                          cuda::name_of_compute_mode(mode), advice),
                     true, ordinal == 0, [library, device] { return set_up_cuda(library, device); }});
  }
  return found;
}

}  // namespace

ApiProbe probe_of_cuda() { return {find_cuda_devices, report_cuda_devices}; }

}  // namespace calrun::probe
