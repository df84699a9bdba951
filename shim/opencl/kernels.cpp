// Kernel arguments stay in the shim and travel with each launch.

#include "protocol/base/log.h"
#include "shim/core/call_scope.h"
#include "shim/opencl/programs.h"
#include "shim/opencl/transfers.h"

namespace calrun::shim::opencl {
namespace {

// No device takes a larger value, and a wild size must not be read.
constexpr size_t kLargestValue = size_t{64} << 10;

void attach(_cl_kernel& kernel, cl_program program, std::shared_ptr<Signature> signature) {
  kernel.program = program;
  ++program->kernels;
  kernel.arguments = signature->arguments;
  kernel.signature = std::move(signature);
}

ValidationKey key_of_function(const _cl_program& program, std::string_view name) {
  return ValidationKey().add(program.id.bits()).add(program.builds).add(std::as_bytes(std::span(name)));
}

void learn_signature(_cl_kernel& kernel, cl_program program) {
  Reply reply = kernel.owner->call(Op::kDescribeKernel, kernel.id);
  const auto signature = std::make_shared<Signature>();
  signature->name = reply.payload.get_text();
  signature->key = key_of_function(*program, signature->name);
  signature->required_group = reply.payload.get<Triple>();
  while (!reply.payload.empty()) signature->arguments.add(reply.payload.get<ArgumentKind>());
  const std::lock_guard lock(program->mutex);
  signature->may_print = program->printing.covers(signature->name);
  attach(kernel, program, program->signatures.try_emplace(signature->name, signature).first->second);
}

std::shared_ptr<Signature> known_signature(_cl_program& program, std::string_view name) {
  const std::lock_guard lock(program.mutex);
  const auto found = program.signatures.find(name);
  return found != program.signatures.end() ? found->second : nullptr;
}

// Passed on as a value, the handle would be followed in the worker, where it points to nothing.
[[gnu::noinline]] void refuse_if_handle(Client& client, const void* value) {
  void* pointer = nullptr;
  std::memcpy(&pointer, value, sizeof pointer);
  if (!client.has_made<_cl_mem>(pointer) && !client.has_made<_cl_sampler>(pointer)) return;
  log::error(
      "clSetKernelArg is refused: the driver does not say whether this argument takes an image or a sampler; "
      "build the program from source, or link it without options");
  throw Failure(CL_INVALID_ARG_VALUE);
}

[[gnu::always_inline]] inline ArgumentContent content_of(Client& client, ArgumentKind kind, size_t size,
                                                         const void* value) {
  if (value == nullptr) return {{ArgumentHeader::kNull, size}};
  require(kind != ArgumentKind::kLocal, CL_INVALID_ARG_VALUE);
  require(kind != ArgumentKind::kDeviceQueue, CL_INVALID_DEVICE_QUEUE);
  if (takes_bytes(kind)) {
    require(size <= kLargestValue, CL_INVALID_ARG_SIZE);
    if (kind == ArgumentKind::kOpaque && size == sizeof(void*)) refuse_if_handle(client, value);
    return {{ArgumentHeader::kBytes, size}};
  }
  void* handle = nullptr;
  require(size == sizeof handle, CL_INVALID_ARG_SIZE);
  std::memcpy(&handle, value, size);
  ArgumentContent content{{ArgumentHeader::kObject, size}};
  if (kind == ArgumentKind::kSampler) {
    content.object = &client.check(static_cast<cl_sampler>(handle));
  } else if (handle != nullptr || kind == ArgumentKind::kImage) {
    const _cl_mem& memory = client.check(static_cast<cl_mem>(handle));
    content.object = &memory;
    content.traits = memory.traits;
  }
  if (content.object != nullptr) content.reference = content.object->id.bits();
  return content;
}

[[gnu::noinline]] void set_in_worker(_cl_kernel& kernel, cl_uint index, ArgumentContent content, const void* bytes) {
  Call call(Op::kSetArgument);
  call.put_handle(&kernel);
  call.put_value(index);
  put(call.out(), content, bytes);
  call.send();
}

// Nothing changes unless the driver accepts it.
[[gnu::always_inline]] inline cl_int set_argument(_cl_kernel& kernel, cl_uint index, ArgumentContent content,
                                                  const void* bytes) {
  ValidatedKeys& validated = kernel.owner->connection.validated();
  ValidationKey key = kernel.signature->key;
  key.add(uint64_t{index} << 8 | content.header.content, content.header.size).add(content.traits);
  if (!validated.contains(key)) {
    set_in_worker(kernel, index, content, bytes);
    validated.add(key);
  }
  content.traits = key.digest();
  kernel.arguments.set(index, content, bytes);
  return CL_SUCCESS;
}

struct Range {
  cl_uint dimensions;
  std::array<const size_t*, 3> offsets_and_sizes;
};

// The driver's status depends on a range's groups, on whether they divide it, and on its magnitude.
[[gnu::always_inline]] inline ValidationKey key_of(const Signature& function, const Range& range) {
  const auto [offsets, sizes, locals] = range.offsets_and_sizes;
  ValidationKey key = function.key;
  for (cl_uint axis = 0; sizes != nullptr && axis < range.dimensions; ++axis) {
    const size_t group = locals != nullptr ? locals[axis] : function.required_group[axis];
    const size_t size = sizes[axis];
    const size_t end = size + (offsets != nullptr ? offsets[axis] : 0);
    const size_t groups = group != 0 ? size / group : size;
    key.add(group, magnitude_of(groups) << 24 | magnitude_of(end) << 8 | (end < size ? 4 : 0) | (size == 0 ? 2 : 0) |
                       (groups * group == size ? 1 : 0));
  }
  return key.add(range.dimensions,
                 (offsets != nullptr ? 4 : 0) | (sizes != nullptr ? 2 : 0) | (locals != nullptr ? 1 : 0));
}

// Returns the launch's key. `output` makes the token for what the kernel prints.
template <class Output>
ValidationKey put_launch(Call& call, cl_kernel kernel, const Range& range, cl_bool as_task, const Output& output) {
  // No device has more, and a wild count must not be read.
  constexpr cl_uint kMostDimensions = 3;
  const ObjectId id = call.id_of(kernel);
  require(range.dimensions <= kMostDimensions, CL_INVALID_WORK_DIMENSION);
  // Before the token is made: from then on, the command must be sent.
  for (const Argument& argument : kernel->arguments) {
    if (argument.content.object == nullptr) continue;
    if (argument.content.object->id.bits() != argument.content.reference) {
      log::warning("a kernel is launched with an argument that has been released");
      throw Failure(CL_INVALID_KERNEL_ARGS);
    }
    call.use(*argument.content.object);
  }
  call.out().emplace<Launch>(id, range.dimensions, as_task, kernel->signature->may_print ? output() : Token());
#pragma GCC unroll 3
  for (const size_t* values : range.offsets_and_sizes) call.out().put_array(values, range.dimensions);
  call.out().put_fields(kernel->arguments.fields());
  return key_of(*kernel->signature, range).add(kernel->arguments.traits(), as_task);
}

// For debug.checkForDeviceErrorAtRun. With a user event unset, the queue may be waiting for this very thread.
void check_queue(cl_command_queue queue) {
  if (runtime_options().checks_at_launch && check(queue).owner->unset_user_events() == 0) manual::clFinish(queue);
}

cl_int send_launch(const Schedule& schedule, cl_kernel kernel, const Range& range, cl_bool as_task) {
  CallScope::note_kernel([&] { return check(kernel).signature->name; });
  check_queue(schedule.queue);
  Enqueue call(Op::kLaunch, schedule.queue, schedule.wait_count, schedule.wait_list, schedule.event);
  call.send(put_launch(call, kernel, range, as_task, [&] { return call.client().connection.kernel_output(); }));
  check_queue(schedule.queue);
  return call.result();
}

[[gnu::noinline]] cl_int send_tracked_launch(const Schedule& schedule, cl_kernel kernel, const Range& range,
                                             cl_bool as_task) {
  UnifiedMemory& usm = Client::get().usm();
  check(schedule.queue);
  std::vector<const void*> addresses;
  for (const Argument& argument : check(kernel).arguments) {
    if (argument.content.header.content == ArgumentHeader::kSvm && argument.content.reference != 0)
      addresses.push_back(reinterpret_cast<const void*>(argument.content.reference));
  }
  usm.track(addresses, kernel->has_indirect_access, schedule.event,
            [&](cl_event* event) { send_launch(schedule.with(event), kernel, range, as_task); });
  return CL_SUCCESS;
}

cl_int launch(const Schedule& schedule, cl_kernel kernel, const Range& range, cl_bool as_task) {
  return (Client::get().usm().any() ? send_tracked_launch : send_launch)(schedule, kernel, range, as_task);
}

}  // namespace

cl_kernel manual::clCreateKernel(cl_program program, const char* kernel_name, cl_int* /*errcode_ret*/) {
  Create<cl_kernel> call(Op::kCreateKernel);
  call.put_handle(program);
  call.put_string(kernel_name);
  const std::string_view name = kernel_name != nullptr ? kernel_name : "";
  std::shared_ptr<Signature> signature = known_signature(*program, name);
  call.send_by_rule(signature ? signature->key : key_of_function(*program, name));
  auto kernel = adopt(call.result());
  signature ? attach(*kernel, program, std::move(signature)) : learn_signature(*kernel, program);
  return kernel.detach();
}

cl_int manual::clCreateKernelsInProgram(cl_program program, cl_uint num_kernels, cl_kernel* kernels,
                                        cl_uint* num_kernels_ret) {
  Call call(Op::kCreateKernels);
  call.put_handle(program);
  for (cl_kernel kernel : call.send_to_create(kernels, num_kernels, num_kernels_ret)) learn_signature(*kernel, program);
  return CL_SUCCESS;
}

cl_kernel manual::clCloneKernel(cl_kernel source_kernel, cl_int* errcode_ret) {
  auto kernel = adopt(forward::clCloneKernel(source_kernel, errcode_ret));
  attach(*kernel, source_kernel->program.get(), source_kernel->signature);
  kernel->arguments = source_kernel->arguments;
  kernel->has_indirect_access = source_kernel->has_indirect_access;
  return kernel.detach();
}

cl_int manual::clSetKernelArg(cl_kernel kernel, cl_uint arg_index, size_t arg_size, const void* arg_value) {
  Client& client = Client::get();
  require(arg_index < client.check(kernel).arguments.size(), CL_INVALID_ARG_INDEX);
  const ArgumentKind kind = kernel->arguments[arg_index].kind;
  return set_argument(*kernel, arg_index, content_of(client, kind, arg_size, arg_value), arg_value);
}

cl_int manual::clSetKernelArgSVMPointer(cl_kernel kernel, cl_uint arg_index, const void* arg_value) {
  Client& client = Client::get();
  require(arg_index < client.check(kernel).arguments.size(), CL_INVALID_ARG_INDEX);
  require(arg_value == nullptr || client.is_svm(arg_value), CL_INVALID_ARG_VALUE);
  return set_argument(*kernel, arg_index, {{ArgumentHeader::kSvm}, reinterpret_cast<uintptr_t>(arg_value)}, nullptr);
}

cl_int manual::clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                                      const size_t* global_work_offset, const size_t* global_work_size,
                                      const size_t* local_work_size, cl_uint num_events_in_wait_list,
                                      const cl_event* event_wait_list, cl_event* event) {
  return launch({command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event}, kernel,
                {work_dim, {global_work_offset, global_work_size, local_work_size}}, CL_FALSE);
}

cl_int manual::clEnqueueTask(cl_command_queue command_queue, cl_kernel kernel, cl_uint num_events_in_wait_list,
                             const cl_event* event_wait_list, cl_event* event) {
  return launch({command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event}, kernel, {}, CL_TRUE);
}

cl_int manual::clCommandNDRangeKernelKHR(cl_command_buffer_khr command_buffer, cl_command_queue command_queue,
                                         const cl_properties* properties, cl_kernel kernel, cl_uint work_dim,
                                         const size_t* global_work_offset, const size_t* global_work_size,
                                         const size_t* local_work_size, cl_uint num_sync_points_in_wait_list,
                                         const cl_sync_point_khr* sync_point_wait_list, cl_sync_point_khr* sync_point,
                                         cl_mutable_command_khr* mutable_handle) {
  Call call(Op::kRecordLaunch);
  call.put_handle(command_buffer);
  call.put_optional_handle(command_queue);
  require(mutable_handle == nullptr, CL_INVALID_VALUE);
  require((sync_point_wait_list == nullptr) == (num_sync_points_in_wait_list == 0),
          CL_INVALID_SYNC_POINT_WAIT_LIST_KHR);
  call.put_properties(properties);
  call.out().put_array(sync_point_wait_list, num_sync_points_in_wait_list);
  put_launch(call, kernel, {work_dim, {global_work_offset, global_work_size, local_work_size}}, CL_FALSE, [&] {
    command_buffer->may_print = true;
    return Token();
  });
  call.send();
  if (sync_point != nullptr) *sync_point = call.reply().get<cl_sync_point_khr>();
  return CL_SUCCESS;
}

cl_int manual::clGetKernelSuggestedLocalWorkSizeKHR(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                                                    const size_t* global_work_offset, const size_t* global_work_size,
                                                    size_t* suggested_local_work_size) {
  Call call(Op::kSuggestLocalSize);
  call.put_handle(command_queue);
  put_launch(call, kernel, {work_dim, {global_work_offset, global_work_size, nullptr}}, CL_FALSE,
             [] { return Token(); });
  call.send();
  require(suggested_local_work_size != nullptr, CL_INVALID_VALUE);
  std::copy_n(call.reply().get<Triple>().begin(), work_dim, suggested_local_work_size);
  return CL_SUCCESS;
}

cl_int manual::clGetKernelInfo(cl_kernel kernel, cl_kernel_info param_name, size_t param_value_size, void* param_value,
                               size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  if (param_name == CL_KERNEL_PROGRAM) return target.give(check(kernel).program.get());
  return answer(target, forward::clGetKernelInfo, kernel, param_name, CL_KERNEL_CONTEXT, CL_KERNEL_REFERENCE_COUNT);
}

cl_int manual::clGetKernelArgInfo(cl_kernel kernel, cl_uint arg_indx, cl_kernel_arg_info param_name,
                                  size_t param_value_size, void* param_value, size_t* param_value_size_ret) {
  require(arg_indx < check(kernel).arguments.size(), CL_INVALID_ARG_INDEX);
  require(!hides_argument_info(*kernel->program), CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
  return forward::clGetKernelArgInfo(kernel, arg_indx, param_name, param_value_size, param_value, param_value_size_ret);
}

cl_int manual::clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info param_name,
                                        size_t param_value_size, void* param_value, size_t* param_value_size_ret) {
  // This answer counts the local arguments, which the driver may not have yet.
  for (cl_uint index = 0; param_name == CL_KERNEL_LOCAL_MEM_SIZE && index < check(kernel).arguments.size(); ++index) {
    const Argument& argument = kernel->arguments[index];
    if (argument.kind == ArgumentKind::kLocal) set_in_worker(*kernel, index, argument.content, nullptr);
  }
  return forward::clGetKernelWorkGroupInfo(kernel, device, param_name, param_value_size, param_value,
                                           param_value_size_ret);
}

}  // namespace calrun::shim::opencl
