// The calls that allocate and free device memory.

#include "shim/level_zero/direct/hooks.h"
#include "shim/level_zero/direct/process.h"

namespace calrun::shim::level_zero {
namespace {

template <class Handle>
ze_result_t create_charged(hook::Call call, Charges DirectProcess::*kind, ze_context_handle_t context,
                           ze_device_handle_t device, size_t bytes, const Handle* made) {
  DirectProcess& process = DirectProcess::get();
  if (device == nullptr) return call();
  Charge charge = process.tenant.charge(process.device(device), bytes, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
  check(call());
  (process.*kind).add(number_of(*made), std::move(charge), context);
  return ZE_RESULT_SUCCESS;
}

}  // namespace

ze_result_t hook::allocate(Call call, ze_context_handle_t context, ze_device_handle_t device, size_t size,
                           void** start) {
  return create_charged(call, &DirectProcess::allocations, context, device, size, start);
}

ze_result_t hook::allocate(Call call, ze_context_handle_t context, ze_device_handle_t device,
                           const ze_image_desc_t* description, ze_image_handle_t* image) {
  return create_charged(call, &DirectProcess::objects, context, device,
                        description != nullptr ? bytes_of_image(*description) : 0, image);
}

ze_result_t hook::allocate(Call call, ze_context_handle_t context, ze_device_handle_t device,
                           const ze_physical_mem_desc_t* description, ze_physical_mem_handle_t* memory) {
  return create_charged(call, &DirectProcess::objects, context, device, description != nullptr ? description->size : 0,
                        memory);
}

ze_result_t hook::free(Call call, const void* start) {
  return per_process<DirectProcess>().allocations.free(number_of(start), call);
}

ze_result_t hook::destroy(Call call, const void* object) {
  return per_process<DirectProcess>().objects.free(number_of(object), call);
}

}  // namespace calrun::shim::level_zero
