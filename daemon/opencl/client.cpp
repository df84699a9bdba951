#include "daemon/opencl/client.h"

#include <thread>

#include "generated/opencl/handlers.h"
#include "protocol/ipc/fields.h"

namespace calrun::worker::opencl {

namespace {

bool has_expired(const Range& range) {
  return range.kind == Range::kPinned && range.as<std::weak_ptr<SvmSlab>>().expired();
}

}  // namespace

Client::Client(DriverState& its_driver_state, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant)
    : ApiSession(kBuiltApi,
                 {[](ObjectKey /*key*/) { return CL_INVALID_VALUE; }, CL_INVALID_VALUE, CL_OUT_OF_HOST_MEMORY},
                 std::move(its_link), its_tenant),
      driver_state(its_driver_state),
      flusher_(driver_state, user_events_),
      held_(*this) {}

void Client::unblock() {
  waiting_transfers_.clear();
  held_.clear();
  user_events_.abandon();
  flusher_.finish();
}

Client::~Client() {
  unblock();
  // PoCL does not keep a sub-device alive for the commands that still run on it.
  for (const auto& queue : std::exchange(queues_, {})) {
    driver().clFinish(queue->owned.get());
    if (queue->lane == 0) driver_state.keep_for_a_while(queue->owned.get(), queue->context);
  }
  ends_of_released_queues_.clear();
  std::vector<std::shared_ptr<void>> allocations;
  for (const Object* range : objects.all(ObjectKey::kRange)) allocations.push_back(range->state);
  objects.clear();
  user_events_.await_sheltered();
  // Pending transfers, and the commands of released queues, use the client's memory.
  wait_until([&] {
    watcher_.poll_all();
    return poller->is_idle();
  });
}

int32_t Client::execute(Request& request) {
  poller->drop_reported();
  segments_ = &request.segments;
  return held_.hold_if_due(request) ? CL_SUCCESS : handle_and_note(request);
}

Timeout Client::poll_period() {
  const bool has_timers = held_.has_callers_waiting() || flusher_.has_postponed() || link->layout().awaited_leases != 0;
  return std::min(watcher_.poll_period(), has_timers ? std::chrono::milliseconds(10) : kForever);
}

void Client::poll() {
  watcher_.poll();
  poller->run_tasks();
  if (link->layout().awaited_leases != 0) tenant.worker.output_router.poll();
  held_.poll();
  flusher_.poll();
}

void Client::add(ObjectId id, std::shared_ptr<Object> object, ObjectTable::Lifetime lifetime) {
  if (!id || objects.find(key_of(id)) != nullptr) throw ProtocolError("a new object's id is taken");
  objects.add(key_of(id), std::move(object), {}, lifetime);
}

void Client::reject(ObjectId id) const {
  if (const auto* unmade = dynamic_cast<const Unmade*>(objects.find(key_of(id)))) throw Failure(unmade->status);
  throw ProtocolError("it named an object that it does not have");
}

bool Client::hasten_returns() {
  for (const auto& queue : queues_) flusher_.flush(queue);
  return !user_events_.wants_commands();
}

void Client::follow(const Command& command) {
  flusher_.flush(command.queue);
  backlog.follow([command] { return status_of(command.event.get()) <= CL_COMPLETE; });
}

void Client::add_svm(const std::shared_ptr<SvmSlab>& slab, std::span<std::byte> pages) {
  // The segment owns the slab, and commands may keep both past the client's use of it.
  for (const Object* range : objects.all(ObjectKey::kRange)) {
    if (has_expired(static_cast<const Range&>(*range))) objects.erase(range->key);
  }
  objects.add_range(std::make_shared<Range>(Range::kPinned, number_of(pages.data()), pages.size(),
                                            std::make_shared<std::weak_ptr<SvmSlab>>(slab)));
}

const Range& Client::check_svm(const void* start_untrusted, size_t size) {
  const uint64_t start = number_of(start_untrusted);
  const Range* range = objects.range_at(start);
  // A pointer may be just past the end.
  if (range == nullptr) range = objects.range_at(start - 1);
  require(range != nullptr && size <= range->start + range->size - start && !has_expired(*range), CL_INVALID_VALUE);
  return *range;
}

Owned<cl_command_queue> Client::side_queue(cl_context context, cl_device_id device) {
  if (device == nullptr)
    device = info_array<cl_device_id>(driver().clGetContextInfo, context, CL_CONTEXT_DEVICES).at(0);
  Owned<cl_command_queue>& queue = side_queues_[{context, device}];
  cl_int status = CL_SUCCESS;
  if (!queue) queue = Owned(driver().clCreateCommandQueue(context, device, 0, &status));
  require_success(status);
  return queue;
}

ObjectId Client::id_of(cl_device_id device) const {
  const auto found = device_ids_.find(device);
  require(found != device_ids_.end(), CL_INVALID_DEVICE);
  return found->second;
}

void Client::bind(ObjectId id, Owned<cl_device_id> device) {
  device_ids_[device.get()] = id;
  bind<cl_device_id>(id, std::move(device));
}

void Client::bind(ObjectId id, Owned<cl_command_queue> queue) {
  const auto query = driver().clGetCommandQueueInfo;
  const auto properties = info<cl_command_queue_properties>(query, queue.get(), CL_QUEUE_PROPERTIES);
  auto* context = info<cl_context>(query, queue.get(), CL_QUEUE_CONTEXT);
  const uint64_t lane = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0 ? 0 : ++serial_;
  SharedDevice& device = tenant.use(shared_device(info<cl_device_id>(query, queue.get(), CL_QUEUE_DEVICE)));
  const auto made =
      std::make_shared<const Queue>(Queue{std::move(queue), context, lane, std::make_shared<Activity>(link), device});
  add(id, std::make_shared<Held<cl_command_queue>>(made));
  queues_.insert(made);
}

void Client::schedule(const std::shared_ptr<const Queue>& queue) {
  tenant.record.launches.add();
  tenant.scheduler.before_launch(queue->device.contention, [&]() -> policy::Scheduler::Fence {
    if (user_events_.wants_commands()) return nullptr;
    return [marker = submit_marker(queue).event] { return status_of(marker.get()) <= CL_COMPLETE; };
  });
}

void Client::bind(ObjectId id, Command command) {
  add(id, std::make_shared<Held<cl_event>>(std::move(command)), ObjectTable::kFleeting);
}

Command Client::submit_marker(const std::shared_ptr<const Queue>& queue) {
  Command marker = submit(queue, true, [&](cl_event* event) {
    return driver().clEnqueueMarkerWithWaitList(queue->owned.get(), 0, nullptr, event);
  });
  require_success(flusher_.flush(marker));
  marker.follows_all = true;
  queue->marker = marker.event;
  queue->has_unmarked_commands = false;
  return marker;
}

void Client::release(ObjectId id) {
  if (!held_.uses(id)) return dispose_of(id);
  if (auto* memory = find<cl_mem>(id)) memory->charge = until_returned(std::move(memory->charge));
  released_.insert(id.bits());
}

void Client::end_use(ObjectId id) {
  if (released_.erase(id.bits()) != 0) dispose_of(id);
}

// An unknown id is no error: the command that was to make it may have been posted and have failed.
void Client::dispose_of(ObjectId id) {
  Object* object = objects.find(key_of(id));
  std::shared_ptr<const Queue> queue;
  if (const auto* event = dynamic_cast<Held<cl_event>*>(object)) {
    if (!event->command.queue && !event->has_dependants) user_events_.forget(event->handle());
  } else if (const auto* held = dynamic_cast<Held<cl_command_queue>*>(object)) {
    queue = held->queue;
  } else if (const auto* device = dynamic_cast<Held<cl_device_id>*>(object)) {
    device_ids_.erase(device->handle());
  } else if (auto* memory = dynamic_cast<Held<cl_mem>*>(object)) {
    let_go_of(*memory);
  }
  objects.erase(key_of(id));
  if (!queue) return;
  queues_.erase(queue);
  if (queue->lane == 0) driver_state.keep_for_a_while(queue->owned.get(), queue->context);
  if (!queue->marker && !queue->has_unmarked_commands) return;
  // Its commands go on, and the client's memory must outlast them.
  watcher_.watch(submit_marker(queue), {});
  std::erase_if(ends_of_released_queues_, [](const auto& end) { return status_of(end.get()) <= CL_COMPLETE; });
  ends_of_released_queues_.push_back(queue->marker);
}

int32_t handlers::Release(Client& client, Request& request) {
  client.release(request.in.get<ObjectId>());
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
