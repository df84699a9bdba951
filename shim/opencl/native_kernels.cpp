// A native kernel is a function of this process, so it runs here: on the callback thread, between a map and an unmap of
// each of its buffers, while the worker holds back the rest of the queue.

#include "shim/opencl/chain.h"
#include "shim/opencl/memory.h"

namespace calrun::shim::opencl {
namespace {

struct Lent {
  cl_mem buffer;
  // The buffer, or a copy if the host may not map it.
  Ref<_cl_mem> mapped;
  void* pointer = nullptr;
};

Lent lend(Chain& chain, cl_mem buffer) {
  Lent lent{buffer, buffer};
  if ((buffer->flags & kHostAccessFlags) != 0) {
    lent.mapped =
        adopt(manual::clCreateBuffer(buffer->context.get(), CL_MEM_READ_WRITE, buffer->size, nullptr, nullptr));
    chain.then_copy(buffer, lent.mapped.get());
  }
  chain.then([&](const Schedule& step) {
    lent.pointer = manual::clEnqueueMapBuffer(step.queue, lent.mapped.get(), CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                              buffer->size, step.wait_count, step.wait_list, step.event, nullptr);
  });
  return lent;
}

void take_back(Chain& chain, const Lent& lent) {
  chain.then([&](const Schedule& step) {
    manual::clEnqueueUnmapMemObject(step.queue, lent.mapped.get(), lent.pointer, step.wait_count, step.wait_list,
                                    step.event);
  });
  if (lent.mapped != lent.buffer) chain.then_copy(lent.mapped.get(), lent.buffer);
}

}  // namespace

cl_int manual::clEnqueueNativeKernel(cl_command_queue command_queue, void(CL_CALLBACK* user_func)(void*), void* args,
                                     size_t cb_args, cl_uint num_mem_objects, const cl_mem* mem_list,
                                     const void** args_mem_loc, cl_uint num_events_in_wait_list,
                                     const cl_event* event_wait_list, cl_event* event) {
  const _cl_command_queue& queue = check(command_queue);
  const bool has_buffers = num_mem_objects != 0;
  require(user_func != nullptr && (args != nullptr) == (cb_args != 0) && (args != nullptr || !has_buffers) &&
              (mem_list != nullptr) == has_buffers && (args_mem_loc != nullptr) == has_buffers,
          CL_INVALID_VALUE);
  const auto capabilities = info<cl_bitfield>(forward::clGetDeviceInfo, queue.device, CL_DEVICE_EXECUTION_CAPABILITIES);
  require((capabilities & CL_EXEC_NATIVE_KERNEL) != 0, CL_INVALID_OPERATION);
  const auto* given = static_cast<const std::byte*>(args);
  const auto place_of = [&](cl_uint i) {
    return static_cast<size_t>(static_cast<const std::byte*>(args_mem_loc[i]) - given);
  };
  for (cl_uint i = 0; i < num_mem_objects; ++i) {
    require(check(mem_list[i]).context == queue.context, CL_INVALID_CONTEXT);
    require(!mem_list[i]->image && mem_list[i]->size != 0, CL_INVALID_MEM_OBJECT);
    require(checked_sum(place_of(i), sizeof(void*)) <= cb_args, CL_INVALID_VALUE);
  }

  Chain chain({command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
  std::vector<std::byte> arguments(given, given + cb_args);
  std::vector<Lent> buffers;
  for (cl_uint i = 0; i < num_mem_objects; ++i) {
    const auto same =
        std::find_if(buffers.begin(), buffers.end(), [&](const Lent& lent) { return lent.buffer == mem_list[i]; });
    const Lent& lent = same != buffers.end() ? *same : buffers.emplace_back(lend(chain, mem_list[i]));
    std::memcpy(&arguments[place_of(i)], &lent.pointer, sizeof lent.pointer);
  }
  // The buffers go along, so that their shadows outlast the function.
  chain.then_on_host(
      [user_func, arguments, buffers]() mutable { user_func(arguments.empty() ? nullptr : arguments.data()); });
  for (const Lent& lent : buffers) take_back(chain, lent);
  return chain.finish(CL_COMMAND_NATIVE_KERNEL);
}

}  // namespace calrun::shim::opencl
