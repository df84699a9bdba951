// SVM and USM that stay the driver's own, because it cannot share its pages with a client.

#include <unistd.h>

#include "daemon/opencl/device_copy.h"
#include "daemon/opencl/marshallers.h"
#include "protocol/base/rounding.h"

namespace calrun::worker::opencl {
namespace {

// Intel's property by which host USM takes the caller's pages.
constexpr cl_mem_properties_intel kUseHostPointer = 0x1000F;

std::shared_ptr<void> owned_allocation(void* start, cl_context context, bool is_usm, std::shared_ptr<void> pages = {}) {
  return {start, [held = Owned<cl_context>::retained(context), is_usm, pages = std::move(pages)](void* memory) {
            if (memory == nullptr) return;
            if (!is_usm) return driver().clSVMFree(held.get(), memory);
            driver().clMemFreeINTEL(held.get(), memory);
          }};
}

UsmRange& add_usm(Client& client, Range::Kind kind, const void* start, size_t size, std::shared_ptr<void> hold,
                  ObjectKey parent = {}) {
  const auto range = std::make_shared<UsmRange>(kind, number_of(start), size, std::move(hold));
  client.objects.add_range(range, parent);
  return *range;
}

// Queues one command, and waits for it.
template <class Enqueuer>
cl_int run_aside(const Owned<cl_command_queue>& queue, const Enqueuer& enqueue) {
  return blocking([&] {
    Owned<cl_event> done;
    const cl_int status = enqueue(queue.get(), done.receiver());
    cl_event event = done.get();
    return status != CL_SUCCESS ? status : driver().clWaitForEvents(1, &event);
  });
}

}  // namespace

int32_t handlers::Allocate(Client& client, Request& request) {
  BlockingCalls::require_own_thread();
  const auto order = request.in.get<NewAllocation>();
  auto properties = Call(client, request).get_properties<cl_mem_properties_intel>();
  auto* context = client.get<cl_context>(order.context).handle();
  auto* device = order.device ? client.get<cl_device_id>(order.device).handle() : nullptr;
  const bool is_usm = order.usm_type != 0;
  const Driver& cl = driver();
  const auto allocate = [&](size_t size) {
    const auto alignment = static_cast<cl_uint>(order.alignment);
    const auto of_usm =
        order.usm_type == CL_MEM_TYPE_DEVICE_INTEL ? cl.clDeviceMemAllocINTEL : cl.clSharedMemAllocINTEL;
    void* made = nullptr;
    require_success(client.with_all_memory([&] {
      cl_int status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
      made = is_usm ? of_usm(context, device, properties, size, alignment, &status)
                    : cl.clSVMAlloc(context, order.flags, size, alignment);
      return made != nullptr ? CL_SUCCESS : status;
    }));
    require(made != nullptr, CL_MEM_OBJECT_ALLOCATION_FAILURE);
    return owned_allocation(made, context, is_usm);
  };
  // The client shows pages of its own at these addresses. A wild size is left for the driver to reject.
  const size_t unit = order.usm_type == CL_MEM_TYPE_DEVICE_INTEL || order.size > SIZE_MAX / 2 ? 1 : getpagesize();
  const size_t size = rounded_up(order.size, unit);
  std::shared_ptr<void> hold = allocate(size);
  if (number_of(hold.get()) % unit != 0) {
    hold.reset();
    hold = allocate(size + unit);
  }
  auto* start = reinterpret_cast<void*>(rounded_up(number_of(hold.get()), unit));
  Tenant::Charge charge =
      client.charge(device != nullptr ? client.shared_device(device) : client.shared_device(context), order.size,
                    is_usm ? CL_OUT_OF_RESOURCES : CL_MEM_OBJECT_ALLOCATION_FAILURE);
  // The driver may give out what another client has freed. Shared USM starts on the host, and is overwritten whole.
  if (order.usm_type != CL_MEM_TYPE_SHARED_INTEL) {
    require_success(run_aside(client.side_queue(context, device), [&](cl_command_queue queue, cl_event* event) {
      const cl_uint zeros = 0;
      return (is_usm ? cl.clEnqueueMemFillINTEL : cl.clEnqueueSVMMemFill)(
          queue, start, &zeros, (size | number_of(start)) % sizeof zeros == 0 ? sizeof zeros : 1, size, 0, nullptr,
          event);
    }));
  }
  if (is_usm) {
    UsmRange& range = add_usm(client, Range::kAllocated, start, size, hold);
    range.place = context;
    range.device = device;
    range.charge = std::move(charge);
  } else {
    client.objects.add_range(std::make_shared<Range>(Range::kAllocated, number_of(start), size, hold)).charge =
        std::move(charge);
  }
  request.out.put(number_of(start));
  return CL_SUCCESS;
}

int32_t handlers::Pin(Client& client, Request& request) {
  BlockingCalls::require_own_thread();
  auto* context = Call(client, request).get_handle<cl_context>();
  const Block whole = request.segments.resolve(request.in.get<BlockRef>());
  const std::array<cl_mem_properties_intel, 3> properties = {kUseHostPointer, number_of(whole.bytes.data()), 0};
  cl_int status = CL_SUCCESS;
  void* start = blocking(
      [&] { return driver().clHostMemAllocINTEL(context, properties.data(), whole.bytes.size(), 0, &status); });
  const std::shared_ptr<void> hold = owned_allocation(start, context, true, whole.segment);
  require(status != CL_OUT_OF_HOST_MEMORY && status != CL_OUT_OF_RESOURCES && status != CL_INVALID_BUFFER_SIZE, status);
  // The driver does not know the property, or has made pages of its own.
  require(start != nullptr && start == whole.bytes.data(), kNotSupported);
  add_usm(client, Range::kAllocated, start, whole.bytes.size(), hold);
  request.out.put(number_of(start));
  return CL_SUCCESS;
}

int32_t handlers::FindVariable(Client& client, Request& request) {
  Call call(client, request);
  auto* device = call.get_handle<cl_device_id>();
  const auto id = call.get_value<ObjectId>();
  const Held<cl_program>& program = client.get<cl_program>(id);
  const char* name = call.get_string();
  require(name != nullptr, CL_INVALID_VALUE);
  void* start = nullptr;
  size_t size = 0;
  require_success(driver().clGetDeviceGlobalVariablePointerINTEL(device, program.handle(), name, &size, &start));
  if (const Range* known = client.objects.range_at(number_of(start)); known == nullptr || known->kind != Range::kGlobal)
    add_usm(client, Range::kGlobal, start, size, std::make_shared<Owned<cl_program>>(program.owned), key_of(id));
  put(request.out, number_of(start), size);
  return CL_SUCCESS;
}

int32_t handlers::Free(Client& client, Request& request) {
  client.objects.erase(client.objects.range_from(request.in.get<uint64_t>(), {Range::kAllocated}).key);
  return CL_SUCCESS;
}

int32_t handlers::Migrate(Client& client, Request& request) {
  BlockingCalls::require_own_thread();
  const Range& range = client.objects.range_from(request.in.get<uint64_t>(), {Range::kAllocated});
  const Block pages = request.segments.resolve(request.in.get<BlockRef>());
  require(is_usm(range) && range.place != nullptr, CL_INVALID_VALUE);
  const DeviceCopy copy =
      DeviceCopy::of(client, {{}, DeviceRegion::Geometry::kSvm, {range.start, 0, 0}, {pages.bytes.size(), 1, 1}},
                     request.in.get<Direction>());
  client.tenant.record.bytes_moved.add(pages.bytes.size());
  return run_aside(client.side_queue(static_cast<cl_context>(range.place), static_cast<const UsmRange&>(range).device),
                   [&](cl_command_queue queue, cl_event* event) {
                     return copy.enqueue(queue, {number_of(pages.bytes.data()), 0, 0}, 0, nullptr, event);
                   });
}

}  // namespace calrun::worker::opencl
