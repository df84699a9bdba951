#include "daemon/opencl/client.h"

#include <thread>

#include "generated/opencl/handlers.h"

namespace calrun::worker::opencl {

Client::Client(Platforms& platforms, std::shared_ptr<ClientLink> link, Tenant& tenant)
    : platforms_(platforms),
      tenant_(tenant),
      link_(std::move(link)),
      watcher_(std::make_shared<Watcher>(link_)),
      flusher_(platforms, user_events_),
      held_(*this) {}

Client::~Client() {
  using namespace std::chrono_literals;
  waiting_transfers_.clear();
  held_.clear();
  user_events_.abandon();
  flusher_.finish();
  print_desk().leave(gated_printers_.get());
  // PoCL does not keep a sub-device alive for the commands that still run on it.
  for (const auto& queue : std::exchange(queues_, {})) {
    driver().clFinish(queue->owned.get());
    if (queue->lane == 0) platforms_.keep_for_a_while(queue->owned.get(), queue->context);
  }
  ends_of_released_queues_.clear();
  released_.clear();
  table_.clear();
  user_events_.await_sheltered();
  // Pending transfers, and the commands of released queues, use the client's memory.
  for (auto pause = 1ms; watcher_->pay_all_due(), !watcher_->is_idle(); pause = std::min(2 * pause, 500ms)) {
    std::this_thread::sleep_for(pause);
  }
  watcher_->release_spent();
}

int32_t Client::execute(uint16_t op, Request& request) {
  if (deliveries_->any.load(std::memory_order_relaxed)) bind_deliveries();
  watcher_->release_spent();
  return held_.hold_if_due(op, request) ? CL_SUCCESS : handle(op, *this, request);
}

Timeout Client::poll_period() const {
  const bool has_timers = held_.owes_replies() || flusher_.has_postponed() || *gated_printers_ != 0;
  return std::min(watcher_->poll_period(), has_timers ? std::chrono::milliseconds(10) : kForever);
}

void Client::poll() {
  watcher_->poll();
  if (*gated_printers_ != 0) print_desk().poll();
  held_.poll();
  flusher_.poll();
}

void Client::follow(const Command& command) {
  flusher_.flush(command.queue);
  backlog.follow([command] { return status_of(command.event.get()) <= CL_COMPLETE; });
}

void Client::add_svm(const std::shared_ptr<SvmSlab>& slab, std::span<std::byte> pages) {
  svm_.erase_if([](const SvmRange& old) { return old.slab.expired(); });
  svm_.add({reinterpret_cast<uintptr_t>(pages.data()), pages.size(), slab});
}

void Client::check_svm(const void* start_untrusted, size_t size) {
  const auto start = reinterpret_cast<uintptr_t>(start_untrusted);
  const SvmRange* range = svm_.find(start);
  // A pointer may be just past the end.
  if (range == nullptr) range = svm_.find(start - 1);
  require(range != nullptr && size <= range->start + range->size - start && !range->slab.expired(), CL_INVALID_VALUE);
}

void Client::bind_deliveries() {
  const std::lock_guard lock(deliveries_->mutex);
  deliveries_->any = false;
  for (auto& [name, program, replaces] : std::exchange(deliveries_->programs, {})) {
    if (!replaces) {
      bind(name, std::move(program));
    } else if (auto* held = find<cl_program>(name)) {
      held->owned = std::move(program);
      tenant_.record.program_cache_hits.add();
    }
  }
}

Name Client::name_of(cl_device_id device) const {
  const auto found = device_names_.find(device);
  require(found != device_names_.end(), CL_INVALID_DEVICE);
  return found->second;
}

void Client::bind(Name name, Owned<cl_device_id> device) {
  device_names_[device.get()] = name;
  bind<cl_device_id>(name, std::move(device));
}

void Client::bind(Name name, Owned<cl_command_queue> queue) {
  const auto query = driver().clGetCommandQueueInfo;
  const auto properties = info<cl_command_queue_properties>(query, queue.get(), CL_QUEUE_PROPERTIES);
  auto* context = info<cl_context>(query, queue.get(), CL_QUEUE_CONTEXT);
  const uint64_t lane = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0 ? 0 : ++serial_;
  SharedDevice& device = tenant_.use(shared_device(info<cl_device_id>(query, queue.get(), CL_QUEUE_DEVICE)));
  const auto made =
      std::make_shared<const Queue>(Queue{std::move(queue), context, lane, std::make_shared<Activity>(link_), device});
  table_.bind(name, std::make_unique<Held<cl_command_queue>>(made));
  queues_.insert(made);
}

void Client::await_turn(const std::shared_ptr<const Queue>& queue) {
  tenant_.record.launches.add();
  tenant_.scheduler.before_launch(queue->device.contention, [&]() -> policy::Scheduler::Fence {
    if (user_events_.wants_commands()) return nullptr;
    return [marker = submit_marker(queue).event] { return status_of(marker.get()) <= CL_COMPLETE; };
  });
}

void Client::bind(Name name, Command command) {
  auto event = std::make_unique<Held<cl_event>>(std::move(command));
  const auto released = released_.empty() ? released_.end() : released_.find(name.bits());
  if (released == released_.end()) return table_.bind(name, std::move(event));
  released->second = std::move(event);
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

void Client::release(Name name) {
  std::unique_ptr<Resource> resource = table_.take(name);
  if (!held_.uses(name)) return dispose_of(std::move(resource));
  if (auto* memory = dynamic_cast<Held<cl_mem>*>(resource.get())) memory->charge = nullptr;
  released_.try_emplace(name.bits(), std::move(resource));
}

Resource* Client::find_released(Name name) const {
  const auto found = released_.find(name.bits());
  return found != released_.end() ? found->second.get() : nullptr;
}

void Client::end_use(Name name) {
  if (auto node = released_.extract(name.bits())) dispose_of(std::move(node.mapped()));
}

void Client::dispose_of(std::unique_ptr<Resource> resource) {
  std::shared_ptr<const Queue> queue;
  if (const auto* event = dynamic_cast<Held<cl_event>*>(resource.get())) {
    if (!event->command.queue && !event->has_dependants) user_events_.forget(event->handle());
  } else if (const auto* held = dynamic_cast<Held<cl_command_queue>*>(resource.get())) {
    queue = held->queue;
  } else if (const auto* device = dynamic_cast<Held<cl_device_id>*>(resource.get())) {
    device_names_.erase(device->handle());
  } else if (const auto* memory = dynamic_cast<Held<cl_mem>*>(resource.get())) {
    offer_to_cache(*memory);
  }
  resource.reset();
  if (!queue) return;
  queues_.erase(queue);
  if (queue->lane == 0) platforms_.keep_for_a_while(queue->owned.get(), queue->context);
  // Its commands go on, and the client's memory must outlast them.
  watcher_->watch(submit_marker(queue), {});
  std::erase_if(ends_of_released_queues_, [](const auto& end) { return status_of(end.get()) <= CL_COMPLETE; });
  ends_of_released_queues_.push_back(queue->marker);
}

int32_t handlers::on_release(Client& client, Request& request) {
  client.release(request.in.get<Name>());
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
