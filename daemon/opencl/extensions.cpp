#include "daemon/opencl/extensions.h"

#include <map>
#include <mutex>

namespace calrun::worker::opencl {
namespace {

struct Extensions {
  Driver functions;
  std::map<std::string, ExtensionForm> forms;
};

// It does not change once clients are served.
std::map<cl_platform_id, Extensions> extensions_by_platform;

// A command buffer has no query that every revision knows. An entry stays until its address is used again.
std::mutex command_buffers_mutex;
std::map<cl_command_buffer_khr, cl_platform_id> platforms_of_command_buffers;

cl_platform_id platform_of(cl_context context) {
  auto* device = info_array<cl_device_id>(driver().clGetContextInfo, context, CL_CONTEXT_DEVICES).at(0);
  return info<cl_platform_id>(driver().clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
}
cl_platform_id platform_of(cl_mem memory) {
  return platform_of(info<cl_context>(driver().clGetMemObjectInfo, memory, CL_MEM_CONTEXT));
}
cl_platform_id platform_of(cl_kernel kernel) {
  return platform_of(info<cl_context>(driver().clGetKernelInfo, kernel, CL_KERNEL_CONTEXT));
}
cl_platform_id platform_of(cl_program program) {
  return platform_of(info<cl_context>(driver().clGetProgramInfo, program, CL_PROGRAM_CONTEXT));
}
cl_platform_id platform_of(cl_command_queue queue) {
  return platform_of(info<cl_context>(driver().clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT));
}
cl_platform_id platform_of(const cl_command_queue* queues) {
  return queues != nullptr ? platform_of(*queues) : nullptr;
}
cl_platform_id platform_of(cl_command_buffer_khr buffer) {
  const std::lock_guard lock(command_buffers_mutex);
  return platforms_of_command_buffers[buffer];
}

// That of the first argument which has one.
template <class First, class... Rest>
cl_platform_id platform_among(First first, Rest... rest) {
  if constexpr (requires { platform_of(first); }) {
    return platform_of(first);
  } else {
    return platform_among(rest...);
  }
}

template <auto kMember, class Result, class... Parameters>
Result call_on_platform(Parameters... arguments) {
  cl_platform_id platform = platform_among(arguments...);
  const auto found = extensions_by_platform.find(platform);
  require(found != extensions_by_platform.end(), kNotSupported);
  const Result result = (found->second.functions.*kMember)(arguments...);
  if constexpr (std::is_same_v<Result, cl_command_buffer_khr>) {
    const std::lock_guard lock(command_buffers_mutex);
    platforms_of_command_buffers[result] = platform;
  }
  return result;
}

template <auto kMember, class Result, class... Parameters>
void route(Result (*&function)(Parameters...)) {
  function = call_on_platform<kMember, Result, Parameters...>;
}

// The driver's own functions of that form, under the types of the newer one.
std::map<cl_platform_id, Driver> functions_without_properties;

template <auto kMember, class... Rest>
cl_int call_without_properties(cl_command_buffer_khr buffer, cl_command_queue queue,
                               const cl_properties* /*properties*/, Rest... rest) {
  auto* own = reinterpret_cast<void*>(functions_without_properties.at(platform_of(buffer)).*kMember);
  return reinterpret_cast<cl_int (*)(cl_command_buffer_khr, cl_command_queue, Rest...)>(own)(buffer, queue, rest...);
}

template <auto kMember, class... Rest>
void drop_properties(cl_int (*&function)(cl_command_buffer_khr, cl_command_queue, const cl_properties*, Rest...)) {
  function = call_without_properties<kMember, Rest...>;
}

template <class Result, class... Parameters>
constexpr bool uses_command_buffers(Result (* /*function*/)(Parameters...)) {
  return (std::is_same_v<Result, cl_command_buffer_khr> || ... || std::is_same_v<Parameters, cl_command_buffer_khr>);
}

// 0 if no device has the extension.
cl_version revision_of_command_buffers(const std::vector<cl_device_id>& devices) {
  for (cl_device_id device : devices) {
    try {
      for (const auto& extension :
           info_array<cl_name_version>(driver().clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS_WITH_VERSION)) {
        if (std::string_view(static_cast<const char*>(extension.name)) == CL_KHR_COMMAND_BUFFER_EXTENSION_NAME)
          return extension.version;
      }
    } catch (const Failure&) {
      continue;
    }
  }
  return 0;
}

}  // namespace

void route_extensions(Driver& functions) {
  Driver::for_each_extension([&]<auto kMember>(const char* /*name*/) { route<kMember>(functions.*kMember); });
}

void adopt_extensions_of(cl_platform_id platform, const std::vector<cl_device_id>& devices) {
  Extensions& own = extensions_by_platform[platform];
  const cl_version revision = revision_of_command_buffers(devices);
  Driver::for_each_extension([&]<auto kMember>(const std::string& name) {
    auto& function = own.functions.*kMember;
    void* found = driver().clGetExtensionFunctionAddressForPlatform(platform, name.c_str());
    const bool is_of_command_buffers = uses_command_buffers(function);
    // A provisional extension may change its functions in any revision.
    const bool is_known = (revision != 0 && revision <= CL_MAKE_VERSION(0, 9, 8)) || CL_VERSION_MAJOR(revision) == 1;
    if (found == nullptr || (is_of_command_buffers && !is_known)) return;
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(found);
    own.forms[name] = ExtensionForm::kAsDeclared;
    if constexpr (requires { drop_properties<kMember>(function); }) {
      if (revision >= CL_MAKE_VERSION(0, 9, 5) || name == "clCommandNDRangeKernelKHR") return;
      functions_without_properties[platform].*kMember = function;
      drop_properties<kMember>(function);
      own.forms[name] = ExtensionForm::kWithoutProperties;
    }
  });
}

ExtensionForm form_of_extension_function(cl_platform_id platform, const std::string& name) {
  const auto& forms = extensions_by_platform.at(platform).forms;
  const auto found = forms.find(name);
  return found != forms.end() ? found->second : ExtensionForm::kAbsent;
}

}  // namespace calrun::worker::opencl
