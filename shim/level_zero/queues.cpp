#include "shim/level_zero/host_steps.h"
#include "shim/level_zero/marshallers.h"

namespace calrun::shim::level_zero {
namespace {

Object& new_list(ze_context_handle_t context, ze_command_list_handle_t made) {
  Objects& objects = Client::get().objects;
  Object& list = objects.get(made);
  list.driver = objects.get(context).driver;
  return list;
}

}  // namespace

ze_result_t manual::zeCommandQueueCreate(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t* description, ze_command_queue_handle_t* made) {
  check(forward::zeCommandQueueCreate(context, device, description, made));
  Object& queue = Client::get().objects.get(*made);
  queue.is_queue = true;
  queue.is_synchronous = description->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeCommandListCreate(ze_context_handle_t context, ze_device_handle_t device,
                                        const ze_command_list_desc_t* description, ze_command_list_handle_t* made) {
  check(forward::zeCommandListCreate(context, device, description, made));
  new_list(context, *made);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeCommandListCreateImmediate(ze_context_handle_t context, ze_device_handle_t device,
                                                 const ze_command_queue_desc_t* description,
                                                 ze_command_list_handle_t* made) {
  check(forward::zeCommandListCreateImmediate(context, device, description, made));
  Object& list = new_list(context, *made);
  list.is_immediate = true;
  list.is_synchronous = description->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeCommandListDestroy(ze_command_list_handle_t handle) {
  Client& client = Client::get();
  // The application cannot know of the commands that calrun has added. A failure is the driver's to report.
  if (client.objects.get(handle).is_immediate) client.await(Wait::kList, handle);
  return forward::zeCommandListDestroy(handle);
}

ze_result_t manual::zeCommandListClose(ze_command_list_handle_t handle) {
  check(forward::zeCommandListClose(handle));
  Object& list = Client::get().objects.get(handle);
  list.is_closed = !list.is_immediate;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeCommandListReset(ze_command_list_handle_t handle) {
  check(forward::zeCommandListReset(handle));
  Object& list = Client::get().objects.get(handle);
  list.is_closed = false;

  list.steps.clear();
  list.shared = {};
  if (!list.is_immediate && list.windows.size() > 1) list.windows.erase(list.windows.begin(), list.windows.end() - 1);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeCommandQueueExecuteCommandLists(ze_command_queue_handle_t queue, uint32_t count,
                                                      ze_command_list_handle_t* handles, ze_fence_handle_t fence) {
  Client& client = Client::get();
  const bool is_synchronous = client.objects.get(queue).is_synchronous;
  const std::span lists(&given(handles), count);
  CallKey key(client);
  key.add(queue);
  key.add(fence);

  for (ze_command_list_handle_t list : lists) key.add(list);
  client.check_for_errors(Wait::kQueue, queue);
  std::vector<Token> tokens;
  for (ze_command_list_handle_t list : lists) {
    for (const HostStep& step : client.objects.get(list).steps) tokens.push_back(token_for(list, step));
  }
  check(client.submit(Command(Op::kExecute, queue, fence, lists, tokens), key.get()));
  client.check_for_errors(Wait::kQueue, queue);
  return is_synchronous ? client.await(Wait::kQueue, queue) : ZE_RESULT_SUCCESS;
}

}  // namespace calrun::shim::level_zero
