#include "daemon/opencl/pocl.h"

#include <atomic>
#include <cstring>

#include "protocol/base/text.h"
#include "protocol/opencl/info_readers.h"

namespace calrun::worker::opencl {
namespace {

// Each worker counts from the start, which bounds what the driver's cache on disk gains.
std::atomic<uint32_t> instances_of_programs{0};

}  // namespace

bool is_pocl(cl_device_id device) {
  return lower_case(info_string(driver().clGetDeviceInfo, device, CL_DEVICE_VERSION)).find("pocl") != std::string::npos;
}

std::string option_for_own_variables() { return text(" -DCALRUN_INSTANCE_{}", ++instances_of_programs); }

void give_own_variables(std::vector<unsigned char>& binary) {
  using namespace std::string_view_literals;
  constexpr size_t kVersionAt = 16;
  constexpr size_t kEndOfHash = 76;
  const std::string_view bytes(reinterpret_cast<const char*>(binary.data()), binary.size());
  if (!bytes.starts_with("poclbin") || bytes.size() <= kEndOfHash ||
      !bytes.substr(kVersionAt).starts_with("\x09\0\0\0"sv))
    return;
  // The sections of the libraries in it.
  if (bytes.find("\0.bss\0"sv) == std::string_view::npos && bytes.find("\0.data\0"sv) == std::string_view::npos) return;
  const std::string instance = text("{:08x}", ++instances_of_programs);
  std::memcpy(&binary[kEndOfHash - instance.size()], instance.data(), instance.size());
}

}  // namespace calrun::worker::opencl
