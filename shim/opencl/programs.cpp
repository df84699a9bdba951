#include "shim/opencl/programs.h"

#include "shim/opencl/build_inputs.h"
#include "shim/opencl/capabilities.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

using BuildNotify = void(CL_CALLBACK*)(cl_program, void*);

// The worker needs every kernel's signature, to tell handles from values.
constexpr std::string_view kArgumentInfo = "-cl-kernel-arg-info";

bool asks_for_argument_info(const char* options) {
  return options != nullptr && std::string_view(options).find(kArgumentInfo) != std::string_view::npos;
}

std::string with_argument_info(const char* options) {
  if (asks_for_argument_info(options)) return options;
  return std::string(options == nullptr ? "" : options).append(" ").append(kArgumentInfo);
}

void note_build(_cl_program& program, const char* options) {
  ++program.builds;
  {
    const std::lock_guard lock(program.mutex);
    program.signatures.clear();
  }
  program.has_added_option = !asks_for_argument_info(options);
  program.has_own_options = options != nullptr;
}

struct BuildOrder {
  cl_uint device_count;
  const cl_device_id* devices;
  BuildNotify notify;
  void* user_data;

  template <class Subject>
  void put(Call& call, Subject subject, const char* options, const BuildFiles& files) const {
    call.put_handle(subject);
    require((devices == nullptr) == (device_count == 0) && (notify != nullptr || user_data == nullptr),
            CL_INVALID_VALUE);
    files.encode(call.out());
    call.put_handles(devices, device_count);
    call.put_string(options);
  }

  bool covers(const std::vector<cl_device_id>& all) const {
    return std::is_permutation(all.begin(), all.end(), devices, devices + device_count);
  }

  // A build that was begun is reported, whatever came of it. The API lets that happen before the call returns.
  cl_int finish(cl_program program, cl_int status, cl_int failed_build) const {
    if (notify != nullptr && program != nullptr && (status == CL_SUCCESS || status == failed_build))
      notify(program, user_data);
    return status;
  }
};

BuildInputs inputs_of(std::span<const cl_program> programs, const std::string& options) {
  std::vector<SourceText> sources;
  for (cl_program program : programs) {
    if (check(program).source) sources.push_back(*program->source);
  }
  return {std::move(sources), options};
}

cl_int build(Call& call, cl_program program, const char* options, const BuildOrder& order, const BuildInputs& inputs,
             cl_int failed_build) {
  require(program->kernels == 0, CL_INVALID_OPERATION);
  const cl_int status = call.exchange();
  // Any other error leaves the earlier build in place.
  if (status == CL_SUCCESS || status == failed_build || status == CL_INVALID_BUILD_OPTIONS ||
      status == CL_INVALID_COMPILER_OPTIONS) {
    note_build(*program, options);
    const std::lock_guard lock(program->mutex);
    const bool has_other_options = !call.reply().empty() && call.reply().get<cl_bool>() != CL_FALSE;
    program->options = has_other_options ? std::optional<std::string>(options != nullptr ? options : "") : std::nullopt;
    // Another device may keep an earlier build.
    const bool has_earlier = program->printing.is_possible && program->devices.size() > 1;
    if (program->source) program->printing = has_earlier ? Printing{true} : inputs.printing;
  }
  return order.finish(program, status, failed_build);
}

cl_program for_devices(cl_program program, const cl_device_id* devices, cl_uint count) {
  program->devices = devices != nullptr ? std::vector(devices, devices + count) : program->context->device_handles();
  return program;
}

cl_int give_per_device(const InfoTarget& target, _cl_program& program, cl_program_info query) {
  const bool needs_data = query != CL_PROGRAM_BINARIES || target.value != nullptr;
  Reply reply = program.owner->call(Op::kGetProgramDevices, program.id, needs_data ? query : CL_PROGRAM_DEVICES);
  struct Entry {
    ObjectId device;
    size_t size;
    Bytes binary;
  };
  std::vector<Entry> entries;
  while (!reply.payload.empty()) {
    entries.push_back({reply.payload.get<ObjectId>(), reply.payload.get<size_t>(), reply.payload.get_array()});
  }

  std::vector<size_t> sizes;
  std::vector<Bytes> binaries;
  // PoCL lists a sub-device's root in its place.
  const auto stands_for = [](const Entry& entry, cl_device_id device) {
    while (device != nullptr && device->id != entry.device) device = device->parent.get();
    return device != nullptr;
  };
  for (cl_device_id device : program.devices) {
    const auto found =
        std::find_if(entries.begin(), entries.end(), [&](const Entry& entry) { return stands_for(entry, device); });
    sizes.push_back(found == entries.end() ? 0 : found->size);
    binaries.push_back(found == entries.end() ? Bytes() : found->binary);
  }
  if (query == CL_PROGRAM_BINARY_SIZES) return target.give(sizes);

  auto* const* targets = static_cast<std::byte* const*>(target.value);
  const size_t needed = binaries.size() * sizeof(std::byte*);
  require(targets == nullptr || target.room >= needed, CL_INVALID_VALUE);
  for (size_t i = 0; targets != nullptr && i < binaries.size(); ++i) {
    if (targets[i] != nullptr) std::copy(binaries[i].begin(), binaries[i].end(), targets[i]);
  }
  if (target.size_ret != nullptr) *target.size_ret = needed;
  return CL_SUCCESS;
}

// Drivers give it unasked as they please, some only if a build has no options at all.
bool gives_argument_info_unasked(cl_context context, bool has_options) {
  const char* source = "kernel void k(int n) {}";
  const auto program = adopt(manual::clCreateProgramWithSource(context, 1, &source, nullptr, nullptr));
  Call call(Op::kBuildProgram);
  BuildOrder{}.put(call, program.get(), has_options ? "-w" : nullptr, BuildInputs({*program->source}, "").files);
  if (call.exchange() != CL_SUCCESS) return true;
  const auto kernel = adopt(manual::clCreateKernel(program.get(), "k", nullptr));
  try {
    return !info_string(forward::clGetKernelArgInfo, kernel.get(), 0, CL_KERNEL_ARG_NAME).empty();
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace

bool hides_argument_info(const _cl_program& program) {
  if (!program.has_added_option) return false;
  const bool has_options = program.has_own_options;
  _cl_platform_id& platform = *program.devices.front()->platform;
  std::atomic<std::optional<bool>>& given = platform.gives_argument_info.at(has_options ? 1 : 0);
  if (!given.load()) given = gives_argument_info_unasked(program.context.get(), has_options);
  return given.load() == false;
}

cl_program manual::clCreateProgramWithSource(cl_context context, cl_uint count, const char** strings,
                                             const size_t* lengths, cl_int* /*errcode_ret*/) {
  Create<cl_program> call(Op::kCreateProgramWithSource);
  call.put_handle(context);
  require(count != 0 && strings != nullptr, CL_INVALID_VALUE);
  std::string whole;
  for (cl_uint i = 0; i < count; ++i) {
    require(strings[i] != nullptr, CL_INVALID_VALUE);
    const std::string_view piece(strings[i],
                                 lengths != nullptr && lengths[i] != 0 ? lengths[i] : std::strlen(strings[i]));
    call.out().put_array(piece);
    whole += piece;
  }
  call.send();
  auto program = adopt(call.result());
  program->source.emplace(whole);
  return for_devices(program.detach(), nullptr, 0);
}

cl_program manual::clCreateProgramWithBinary(cl_context context, cl_uint num_devices, const cl_device_id* device_list,
                                             const size_t* lengths, const unsigned char** binaries,
                                             cl_int* binary_status, cl_int* /*errcode_ret*/) {
  Create<cl_program> call(Op::kCreateProgramWithBinary);
  call.put_handle(context);
  require(num_devices != 0 && device_list != nullptr && lengths != nullptr && binaries != nullptr, CL_INVALID_VALUE);
  call.put_handles(device_list, num_devices);
  call.put_output<cl_int>(binary_status, num_devices);
  for (cl_uint i = 0; i < num_devices; ++i) call.out().put_array(binaries[i], lengths[i]);
  // The statuses matter most when it fails.
  const cl_int status = call.exchange();
  if (!call.reply().empty()) call.get_output(binary_status);
  require_success(status);
  cl_program program = call.result();
  for (cl_uint i = 0; i < num_devices; ++i) {
    const Printing printing = printing_of_binary({reinterpret_cast<const char*>(binaries[i]), lengths[i]});
    if (printing.is_possible) program->printing = num_devices == 1 ? printing : Printing{true};
  }
  return for_devices(program, device_list, num_devices);
}

cl_program manual::clCreateProgramWithIL(cl_context context, const void* il, size_t length, cl_int* errcode_ret) {
  cl_program program = forward::clCreateProgramWithIL(context, il, length, errcode_ret);
  const std::string_view code(static_cast<const char*>(il), length);
  program->printing = code.starts_with("\x03\x02\x23\x07") ? printing_of_binary(code) : Printing{true};
  return for_devices(program, nullptr, 0);
}

cl_program manual::clCreateProgramWithILKHR(cl_context context, const void* il, size_t length, cl_int* errcode_ret) {
  require(has_core_twins(check(context).devices.front().get()), kNotSupported);
  return manual::clCreateProgramWithIL(context, il, length, errcode_ret);
}

cl_program manual::clCreateProgramWithBuiltInKernels(cl_context context, cl_uint num_devices,
                                                     const cl_device_id* device_list, const char* kernel_names,
                                                     cl_int* errcode_ret) {
  return for_devices(
      forward::clCreateProgramWithBuiltInKernels(context, num_devices, device_list, kernel_names, errcode_ret),
      device_list, num_devices);
}

cl_int manual::clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id* device_list,
                              const char* options, BuildNotify pfn_notify, void* user_data) {
  const BuildOrder order{num_devices, device_list, pfn_notify, user_data};
  Call call(Op::kBuildProgram);
  const std::string all_options = with_argument_info(options);
  BuildInputs inputs = inputs_of({&program, 1}, all_options);
  if (num_devices != 0 && (device_list == nullptr || !order.covers(program->devices)))
    inputs.files.is_repeatable = false;
  order.put(call, program, all_options.c_str(), inputs.files);
  return build(call, program, options, order, inputs, CL_BUILD_PROGRAM_FAILURE);
}

cl_int manual::clCompileProgram(cl_program program, cl_uint num_devices, const cl_device_id* device_list,
                                const char* options, cl_uint num_input_headers, const cl_program* input_headers,
                                const char** header_include_names, BuildNotify pfn_notify, void* user_data) {
  const BuildOrder order{num_devices, device_list, pfn_notify, user_data};
  Call call(Op::kCompileProgram);
  std::vector<cl_program> sources = {&check(program)};
  require((input_headers == nullptr) == (num_input_headers == 0) &&
              (header_include_names == nullptr) == (num_input_headers == 0),
          CL_INVALID_VALUE);
  sources.insert(sources.end(), input_headers, input_headers + num_input_headers);
  const std::string all_options = with_argument_info(options);
  const BuildInputs inputs = inputs_of(sources, all_options);
  order.put(call, program, all_options.c_str(), inputs.files);
  call.put_handles(input_headers, num_input_headers);
  for (const char* name : std::span(header_include_names, num_input_headers)) {
    require(name != nullptr, CL_INVALID_VALUE);
    call.put_string(name);
  }
  return build(call, program, options, order, inputs, CL_COMPILE_PROGRAM_FAILURE);
}

cl_program manual::clLinkProgram(cl_context context, cl_uint num_devices, const cl_device_id* device_list,
                                 const char* options, cl_uint num_input_programs, const cl_program* input_programs,
                                 BuildNotify pfn_notify, void* user_data, cl_int* errcode_ret) {
  const BuildOrder order{num_devices, device_list, pfn_notify, user_data};
  Call call(Op::kLinkProgram);
  // Argument information is the compiler's option, and the inputs have it.
  order.put(call, context, options != nullptr && *options != 0 ? options : nullptr, BuildInputs({}, "").files);
  require(num_input_programs != 0 && input_programs != nullptr, CL_INVALID_VALUE);
  auto program = call.client().make<_cl_program>(context);
  call.put_value(program->id);
  call.put_handles(input_programs, num_input_programs);
  program->printing.is_possible = std::any_of(input_programs, input_programs + num_input_programs,
                                              [](cl_program input) { return input->printing.is_possible; });
  const cl_int status = call.exchange();
  program->is_bound = !call.reply().empty() && call.reply().get<cl_bool>() != CL_FALSE;
  if (!program->is_bound) program = nullptr;
  if (program) for_devices(program.get(), device_list, num_devices);
  if (errcode_ret != nullptr) *errcode_ret = status;
  order.finish(program.get(), status, CL_LINK_PROGRAM_FAILURE);
  return program.detach();
}

cl_int manual::clGetProgramInfo(cl_program program, cl_program_info param_name, size_t param_value_size,
                                void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  check(program);
  switch (param_name) {
    case CL_PROGRAM_NUM_DEVICES:
      return target.give(static_cast<cl_uint>(program->devices.size()));
    case CL_PROGRAM_DEVICES:
      return target.give(program->devices);
    case CL_PROGRAM_BINARY_SIZES:
    case CL_PROGRAM_BINARIES:
      return give_per_device(target, *program, param_name);
    default:
      return answer(target, forward::clGetProgramInfo, program, param_name, CL_PROGRAM_CONTEXT,
                    CL_PROGRAM_REFERENCE_COUNT);
  }
}

cl_int manual::clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info param_name,
                                     size_t param_value_size, void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  if (param_name != CL_PROGRAM_BUILD_OPTIONS || (!check(program).has_added_option && !program->options)) {
    return target.forward_to(forward::clGetProgramBuildInfo, program, device, param_name);
  }
  std::string options = info_string(forward::clGetProgramBuildInfo, program, device, param_name);
  if (const std::lock_guard lock(program->mutex); program->options) return target.give(*program->options);
  if (const size_t added = options.rfind(kArgumentInfo); added != std::string::npos) {
    const size_t space = added > 0 ? 1 : 0;
    options.erase(added - space, kArgumentInfo.size() + space);
  }
  return target.give(options);
}

}  // namespace calrun::shim::opencl
