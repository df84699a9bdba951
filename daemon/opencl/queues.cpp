#include "daemon/opencl/marshallers.h"

namespace calrun::worker::opencl {

WaitList Enqueue::wait_list() const {
  require(!client_.held().is_doomed(), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  WaitList waits;
  for (const ObjectId id : wait_ids_) {
    Held<cl_event>* event = client_.find<cl_event>(id);
    require(event != nullptr, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    // A host step that has ended.
    if (event->handle() == nullptr) continue;
    event->has_dependants = true;
    client_.user_events().note_dependence(*queue(), event->command);
    waits.push_back(event->handle());
  }
  return waits;
}

Command Enqueue::placeholder(bool wants_event) {
  const std::shared_ptr<const Queue>& target = queue();
  const WaitList waits = wait_list();
  const auto count = static_cast<cl_uint>(waits.size());
  return client_.submit(target, wants_event, [&](cl_event* event) {
    cl_command_queue real = target->owned.get();
    if (target->lane != 0) return driver().clEnqueueMarkerWithWaitList(real, count, pointer_to(waits), event);
    // A marker can wait for all of an out-of-order queue: by the API without a list, and on PoCL 3.1 with one too.
    const cl_int zero = 0;
    cl_int status = CL_SUCCESS;
    const Owned scratch(driver().clCreateBuffer(target->context, CL_MEM_READ_WRITE, sizeof zero, nullptr, &status));
    require_success(status);
    return driver().clEnqueueFillBuffer(real, scratch.get(), &zero, sizeof zero, 0, sizeof zero, count,
                                        pointer_to(waits), event);
  });
}

int32_t handlers::Placeholder(Client& client, Request& request) {
  Enqueue call(client, request);
  call.finish(call.placeholder(static_cast<bool>(call.event_id())));
  return CL_SUCCESS;
}

int32_t handlers::Flush(Client& client, Request& request) {
  return client.flusher().flush(client.get<cl_command_queue>(request.in.get<ObjectId>()).queue);
}

// An error in the token is not the answer: it sends the client on to FinishInDriver.
int32_t handlers::Finish(Client& client, Request& request) {
  const auto* held = client.find<cl_command_queue>(request.in.get<ObjectId>());
  CompletionToken token = client.take_token(request.in);
  client.tenant.record.waits.add();
  try {
    // Once commands have failed, a marker may no longer wait for all that came before them.
    require(held != nullptr && !client.user_events().any_failed(), kNotSupported);
    const Command marker = client.submit_marker(held->queue);
    client.watcher().watch(marker, {.token = std::move(token)});
  } catch (const Failure& failure) {
    token.signal(failure.status);
  }
  return CL_SUCCESS;
}

int32_t handlers::FinishInDriver(Client& client, Request& request) {
  cl_command_queue queue = client.get<cl_command_queue>(request.in.get<ObjectId>()).handle();
  const cl_int status = blocking([&] { return driver().clFinish(queue); });
  client.watcher().poll_all();
  return status;
}

}  // namespace calrun::worker::opencl
