// Events, and waiting for them and for fences, queues and lists.

#include "shim/level_zero/marshallers.h"

namespace calrun::shim::level_zero {
namespace {

// An answer of "not ready" leaves a watch in the worker. Until that ends, the answer stands and costs no round trip.
ze_result_t query(Wait wait, const void* handle) {
  Client& client = Client::get();
  Object& object = client.objects.get(handle);
  // Another process's signal could be known here before the watch ends.
  if (object.is_shared || !client.connection.settings().async_calls) return client.await(wait, handle, 0);
  const std::lock_guard lock(object.query_mutex);
  if (object.query && !object.query.is_done()) {
    client.connection.channel().check_alive_now_and_then();
    return ZE_RESULT_NOT_READY;
  }
  // What an ended watch says may be stale, since the device can reset an event.
  object.query = Completion(client.connection.completions());
  client.call(Op::kQuery, wait, handle, object.query.token());
  if (!object.query.is_done()) return client.conclude(ZE_RESULT_NOT_READY);
  client.connection.drain();
  return client.conclude(static_cast<ze_result_t>(object.query.status()));
}

ze_result_t wait_or_query(Wait wait, const void* handle, uint64_t nanoseconds) {
  return nanoseconds == 0 ? query(wait, handle) : Client::get().await(wait, handle, nanoseconds);
}

// SYCL asks about an event again when its wait is over.
ze_result_t wait_for_event(ze_event_handle_t handle, uint64_t nanoseconds) {
  Client& client = Client::get();
  Object& event = client.objects.get(handle);
  const uint64_t changes = event.changes;
  if (event.changes_when_seen == changes && !event.changes_unseen && !event.is_shared) {
    client.connection.channel().check_lifeline();
    return client.conclude(ZE_RESULT_SUCCESS);
  }
  const ze_result_t status = wait_or_query(Wait::kEvent, handle, nanoseconds);
  if (status == ZE_RESULT_SUCCESS) event.changes_when_seen = changes;
  return status;
}

}  // namespace

ze_result_t manual::zeEventPoolCreate(ze_context_handle_t context, const ze_event_pool_desc_t* description,
                                      uint32_t count, ze_device_handle_t* devices, ze_event_pool_handle_t* made) {
  check(forward::zeEventPoolCreate(context, description, count, devices, made));
  Client::get().objects.get(*made).is_shared = (description->flags & ZE_EVENT_POOL_FLAG_IPC) != 0;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeEventCreate(ze_event_pool_handle_t pool, const ze_event_desc_t* description,
                                  ze_event_handle_t* made) {
  check(forward::zeEventCreate(pool, description, made));
  Objects& objects = Client::get().objects;
  objects.get(*made).is_shared = objects.get(pool).is_shared;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeEventQueryStatus(ze_event_handle_t event) { return wait_for_event(event, 0); }

ze_result_t manual::zeFenceQueryStatus(ze_fence_handle_t fence) { return query(Wait::kFence, fence); }

ze_result_t manual::zeEventHostSynchronize(ze_event_handle_t event, uint64_t nanoseconds) {
  return wait_for_event(event, nanoseconds);
}

ze_result_t manual::zeFenceHostSynchronize(ze_fence_handle_t fence, uint64_t nanoseconds) {
  return wait_or_query(Wait::kFence, fence, nanoseconds);
}

ze_result_t manual::zeCommandQueueSynchronize(ze_command_queue_handle_t queue, uint64_t nanoseconds) {
  return Client::get().await(Wait::kQueue, queue, nanoseconds);
}

#ifdef CALRUN_HAS_zeEventQueryKernelTimestampsExt
ze_result_t manual::zeEventQueryKernelTimestampsExt(
    ze_event_handle_t event, ze_device_handle_t device, uint32_t* count,
    ze_event_query_kernel_timestamps_results_ext_properties_t* results) {
  if (results != nullptr && results->pNext != nullptr) refuse("kernel timestamps with a pNext chain");
  Reply reply = Client::get().call(Op::kQueryTimestamps, event, device, results != nullptr ? given(count) : 0);
  given(count) = reply.payload.get<uint32_t>();
  if (results == nullptr) return ZE_RESULT_SUCCESS;
  for (void* room : std::array<void*, 2>{results->pKernelTimestampsBuffer, results->pSynchronizedTimestampsBuffer}) {
    const Bytes times = reply.payload.get_array();
    if (room != nullptr) std::copy(times.begin(), times.end(), static_cast<std::byte*>(room));
  }
  return ZE_RESULT_SUCCESS;
}
#endif

#ifdef CALRUN_HAS_zeCommandListHostSynchronize
ze_result_t manual::zeCommandListHostSynchronize(ze_command_list_handle_t list, uint64_t nanoseconds) {
  return Client::get().await(Wait::kList, list, nanoseconds);
}
#endif

}  // namespace calrun::shim::level_zero
