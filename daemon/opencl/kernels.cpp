#include <algorithm>

#include "daemon/opencl/printing.h"

namespace calrun::worker::opencl {
namespace {

// Reads one argument, and gives it to the driver unless the driver has just that already.
cl_int apply_argument(Client& client, Held<cl_kernel>& kernel, cl_uint index, Reader& in) {
  Held<cl_kernel>::Argument& argument = kernel.arguments[index];
  const Bytes before = in.rest();
  const auto header = in.get<ArgumentHeader>();
  const void* value = nullptr;
  void* handle = nullptr;
  auto set_pointer = driver().clSetKernelArgSVMPointer;
  if (header.content == ArgumentHeader::kUnset) {
    // The driver then reports it in its own way.
    return argument.applied.empty() ? CL_SUCCESS : CL_INVALID_KERNEL_ARGS;
  }
  if (header.content == ArgumentHeader::kBytes) {
    if (!takes_bytes(argument.kind)) throw ProtocolError("bytes were sent for an argument that takes none");
    value = in.get_array<std::byte>(header.size);
  } else if (header.content == ArgumentHeader::kSvm) {
    value = reinterpret_cast<const void*>(in.get<uintptr_t>());
    if (value != nullptr && is_usm(client.check_svm(value))) set_pointer = driver().clSetKernelArgMemPointerINTEL;
  } else if (header.content == ArgumentHeader::kObject) {
    if (header.size != sizeof handle) throw ProtocolError("a handle has the wrong size");
    // Looked up at every launch: drivers do not retain arguments, and would follow a released one.
    const auto id = in.get<ObjectId>();
    if (argument.kind == ArgumentKind::kSampler) {
      handle = client.get<cl_sampler>(id).handle();
    } else if (id || argument.kind != ArgumentKind::kBuffer) {
      handle = client.memory_for_kernel(id);
    }
    value = &handle;
  }

  const Bytes encoded = before.first(before.size() - in.rest().size());
  if (encoded.size() == argument.applied.size() &&
      std::memcmp(encoded.data(), argument.applied.data(), encoded.size()) == 0) {
    return CL_SUCCESS;
  }
  argument.applied.clear();
  const cl_int status = header.content == ArgumentHeader::kSvm
                            ? set_pointer(kernel.handle(), index, value)
                            : driver().clSetKernelArg(kernel.handle(), index, header.size, value);
  if (status == CL_SUCCESS) argument.applied.assign(encoded.begin(), encoded.end());
  return status;
}

struct LaunchOrder : Launch {
  explicit LaunchOrder(Call& call)
      : Launch(call.get_value<Launch>()),
        offsets(call.get_array<size_t>(dimensions)),
        global_sizes(call.get_array<size_t>(dimensions)),
        local_sizes(call.get_array<size_t>(dimensions)) {}

  // Reads the arguments that follow, and returns the kernel with them set.
  cl_kernel prepare(Client& client, Reader& in) const {
    Held<cl_kernel>& held = client.get<cl_kernel>(kernel);
    for (cl_uint index = 0; index < held.arguments.size(); ++index)
      require_success(apply_argument(client, held, index, in));
    return held.handle();
  }

  const size_t* offsets;
  const size_t* global_sizes;
  const size_t* local_sizes;
};

// Sees to `output`, also if `prepare` or the launch fails.
template <class Prepare, class Enqueuer>
cl_int run_kernels(Client& client, Enqueue& call, Token output, const Prepare& prepare, const Enqueuer& enqueue) {
  try {
    prepare();
    if (!client.held().kept()) client.schedule(call.queue());
    const auto noted = [&](auto... schedule) {
      client.note_launch(*call.queue());
      return enqueue(schedule...);
    };
    if (!output) return call.run(noted);
    launch_with_lease(client, call, output, noted);
    return CL_SUCCESS;
  } catch (const Failure& failure) {
    client.link->signal(output, failure.status);
    throw;
  }
}

}  // namespace

int32_t handlers::CreateKernel(Client& client, Request& request) {
  Call call(client, request);
  const auto id = call.get_value<ObjectId>();
  Held<cl_program>& program = client.get<cl_program>(call.get_value<ObjectId>());
  const char* name = call.get_string();
  return client.create(id, request, [&] {
    cl_int status = CL_SUCCESS;
    Owned made(driver().clCreateKernel(program.handle(), name, &status));
    require_success(status);
    require(name != nullptr, CL_INVALID_VALUE);
    if (const auto known = program.signatures.find(name); known != program.signatures.end()) {
      client.bind(id, std::make_shared<Held<cl_kernel>>(std::move(made), known->second));
    } else {
      client.bind(id, std::move(made));
      std::vector<ArgumentKind>& signature = program.signatures[name];
      for (const auto& argument : client.get<cl_kernel>(id).arguments) signature.push_back(argument.kind);
    }
    return CL_SUCCESS;
  });
}

int32_t handlers::CreateKernels(Client& client, Request& request) {
  auto* program = Call(client, request).get_handle<cl_program>();
  const auto ids = request.in.get_array<ObjectId>();
  auto made = ids.data() != nullptr ? Array<cl_kernel>(ids.size()) : Array<cl_kernel>();
  cl_uint count = 0;
  require_success(driver().clCreateKernelsInProgram(program, made.count(), made, &count));
  std::vector<Owned<cl_kernel>> kernels(made.get(), made.get() + std::min(count, made.count()));
  for (size_t i = 0; i < kernels.size(); ++i) client.bind(ids[i], std::move(kernels[i]));
  request.out.put(count);
  return CL_SUCCESS;
}

int32_t handlers::DescribeKernel(Client& client, Request& request) {
  const Held<cl_kernel>& kernel = client.get<cl_kernel>(request.in.get<ObjectId>());
  request.out.put_array(info_string(driver().clGetKernelInfo, kernel.handle(), CL_KERNEL_FUNCTION_NAME));
  // It is the same on every device that the program is built for.
  Triple required{};
  auto* context = info<cl_context>(driver().clGetKernelInfo, kernel.handle(), CL_KERNEL_CONTEXT);
  for (cl_device_id device : info_array<cl_device_id>(driver().clGetContextInfo, context, CL_CONTEXT_DEVICES)) {
    if (driver().clGetKernelWorkGroupInfo(kernel.handle(), device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required,
                                          required.data(), nullptr) == CL_SUCCESS)
      break;
  }
  request.out.put(required);
  for (const auto& argument : kernel.arguments) request.out.put(argument.kind);
  return CL_SUCCESS;
}

int32_t handlers::SetArgument(Client& client, Request& request) {
  Held<cl_kernel>& kernel = client.get<cl_kernel>(request.in.get<ObjectId>());
  const auto index = request.in.get<cl_uint>();
  require(index < kernel.arguments.size(), CL_INVALID_ARG_INDEX);
  return apply_argument(client, kernel, index, request.in);
}

int32_t handlers::Launch(Client& client, Request& request) {
  Enqueue call(client, request);
  const LaunchOrder launch(call);
  cl_kernel kernel = nullptr;
  const auto enqueue = [&](cl_command_queue queue, cl_uint waits, const cl_event* wait_list, cl_event* event) {
    if (launch.as_task != CL_FALSE) return driver().clEnqueueTask(queue, kernel, waits, wait_list, event);
    return driver().clEnqueueNDRangeKernel(queue, kernel, launch.dimensions, launch.offsets, launch.global_sizes,
                                           launch.local_sizes, waits, wait_list, event);
  };
  return run_kernels(
      client, call, launch.output, [&] { kernel = launch.prepare(client, request.in); }, enqueue);
}

int32_t handlers::SuggestLocalSize(Client& client, Request& request) {
  Call call(client, request);
  auto* queue = call.get_handle<cl_command_queue>();
  const LaunchOrder launch(call);
  Triple sizes{};
  require(launch.dimensions <= sizes.size(), CL_INVALID_WORK_DIMENSION);
  require_success(driver().clGetKernelSuggestedLocalWorkSizeKHR(
      queue, launch.prepare(client, request.in), launch.dimensions, launch.offsets, launch.global_sizes, sizes.data()));
  request.out.put(sizes);
  return CL_SUCCESS;
}

int32_t handlers::RecordLaunch(Client& client, Request& request) {
  Call call(client, request);
  auto* commands = call.get_handle<cl_command_buffer_khr>();
  auto* queue = call.get_optional_handle<cl_command_queue>();
  auto properties = call.get_properties<cl_properties>();
  const auto waits = request.in.get_array<cl_sync_point_khr>();
  const LaunchOrder launch(call);
  cl_sync_point_khr point = 0;
  require_success(driver().clCommandNDRangeKernelKHR(
      commands, queue, properties, launch.prepare(client, request.in), launch.dimensions, launch.offsets,
      launch.global_sizes, launch.local_sizes, static_cast<cl_uint>(waits.size()), waits.data(), &point, nullptr));
  request.out.put(point);
  return CL_SUCCESS;
}

int32_t handlers::RunCommandBuffer(Client& client, Request& request) {
  Enqueue call(client, request);
  const auto id = call.get_value<ObjectId>();
  cl_command_buffer_khr commands = nullptr;
  return run_kernels(
      client, call, call.get_value<Token>(), [&] { commands = client.get<cl_command_buffer_khr>(id).handle(); },
      [&](cl_command_queue queue, cl_uint waits, const cl_event* wait_list, cl_event* event) {
        return driver().clEnqueueCommandBufferKHR(1, &queue, commands, waits, wait_list, event);
      });
}

}  // namespace calrun::worker::opencl
