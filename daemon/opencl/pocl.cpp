#include "daemon/opencl/pocl.h"

#include <atomic>
#include <cstring>

#include <spawn.h>
#include <sys/wait.h>
#include <algorithm>
#include <csignal>
#include "protocol/base/text.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/programs.h"
#include "protocol/opencl/descriptor.h"
#include "protocol/opencl/info_readers.h"

namespace calrun::worker::opencl {
namespace {

// Each worker counts from the start, which bounds what the driver's cache on disk gains.
std::atomic<uint32_t> instances_of_programs{0};

}  // namespace

bool is_pocl(cl_device_id device) {
  return lower_case(info_string(driver().clGetDeviceInfo, device, CL_DEVICE_VERSION)).find("pocl") != std::string::npos;
}

bool build_elsewhere_first(cl_program program, const char* options, const ClientLink& client) {
  auto* device = info_array<cl_device_id>(driver().clGetProgramInfo, program, CL_PROGRAM_DEVICES).at(0);
  Writer order;
  order.put_array(info_string(driver().clGetDeviceInfo, device, CL_DEVICE_NAME));
  order.put_string(info_string(driver().clGetProgramInfo, program, CL_PROGRAM_SOURCE).c_str());
  order.put_string(options);
  const Descriptor file = create_sealed_file("calrun-build", order.bytes().size());
  std::ranges::copy(order.bytes(), SharedMemory(file).bytes().begin());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return true;
  const Descriptor ending(ends[0]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, file.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  const char* loader = getenv(kLoaderVariable);
  const StringArray command({program_directory() + "/calrun-probe", std::string(kDescriptor.name), "build",
                             loader != nullptr ? loader : kDescriptor.library});
  pid_t child = 0;
  const int error = posix_spawn(&child, command.get()[0], &actions, nullptr, command.get(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) return true;
  while (!client.has_gone() && !wait_readable(ending.get(), std::chrono::milliseconds(50))) {
  }
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return !client.has_gone();
}

std::string option_for_own_variables() { return text(" -DCALRUN_INSTANCE_{}", ++instances_of_programs); }

bool give_own_variables(std::vector<unsigned char>& binary) {
  using namespace std::string_view_literals;
  constexpr size_t kVersionAt = 16;
  constexpr size_t kEndOfHash = 76;
  const std::string_view bytes(reinterpret_cast<const char*>(binary.data()), binary.size());
  if (!bytes.starts_with("poclbin") || bytes.size() <= kEndOfHash ||
      !bytes.substr(kVersionAt).starts_with("\x09\0\0\0"sv))
    return false;
  // The sections of the libraries in it.
  if (bytes.find("\0.bss\0"sv) == std::string_view::npos && bytes.find("\0.data\0"sv) == std::string_view::npos)
    return false;
  const std::string instance = text("{:08x}", ++instances_of_programs);
  std::memcpy(&binary[kEndOfHash - instance.size()], instance.data(), instance.size());
  return true;
}

}  // namespace calrun::worker::opencl
