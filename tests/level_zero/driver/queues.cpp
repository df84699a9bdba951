// Engines, queues and fences.

#include <csignal>
#include <thread>

#include "tests/level_zero/driver/calls.h"
#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

struct Fence : ObjectWith<ze_fence_handle_t> {
  std::shared_ptr<Queue> queue;
  std::shared_ptr<Signal> signal = std::make_shared<Signal>();
};

}  // namespace

std::shared_ptr<Engine> Engine::start(const std::shared_ptr<Context>& context, const Device& device,
                                      const ze_command_queue_desc_t& desc) {
  require(desc.ordinal < driver().engines.size() && desc.index < driver().engines[desc.ordinal]);
  auto engine = std::make_shared<Engine>();
  engine->context_ = context;
  engine->desc_ = desc;
  if (driver().identity.is_card())
    engine->turns_ =
        &the<std::map<std::array<uint32_t, 4>, Turns>>()[{device.card, device.tiles[0], desc.ordinal, desc.index}];
  std::thread([self = engine]() mutable {
    const std::lock_guard lock(the<Process>().lock);
    self->serve();
    self = nullptr;
  }).detach();
  context->engines.insert(engine.get());
  report("queue " + std::to_string(device.card) + "." +
         (device.tiles.size() == 1 ? std::to_string(device.tiles[0]) : "*") + " " + std::to_string(desc.ordinal) + " " +
         std::to_string(desc.index));
  return engine;
}

void Engine::submit(Commands commands) {
  require(context_->status == ZE_RESULT_SUCCESS, context_->status);
  for (const auto& command : commands) {
    if (command->signals_counter) *command->signal->flag = false;
    if (!turns_) continue;
    std::vector<Use> uses = command->uses;
    add_indirect_uses(uses, *context_, command->indirect & ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED);
    for (const Use& use : uses) {
      if (const auto allocation = use.allocation.lock()) allocation->migrate();
    }
  }
  if (turns_) turns_->order.push_back(this);
  pending_.push_back(std::move(commands));
  work_arrived_.notify_one();
  if (desc_.mode != ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS) return;
  const ze_result_t result = wait(kForever);
  require(result == ZE_RESULT_SUCCESS, result);
}

ze_result_t Engine::wait(uint64_t timeout) {
  const uint64_t target = finished_ + pending_.size();
  return context_->wait(work_finished_, timeout, [&] { return finished_ >= target; });
}

void Engine::stop() {
  stopping_ = true;
  work_arrived_.notify_one();
}

bool Engine::uses(const Allocation& allocation) const {
  const auto names_it = [&](const Use& use) { return use.allocation.lock().get() == &allocation; };
  for (const Commands& commands : pending_) {
    for (const auto& command : commands) {
      if (command->indirect || std::ranges::any_of(command->uses, names_it)) return true;
    }
  }
  return false;
}

void Engine::serve() {
  // The program's signals are for its own threads.
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  while (wait_until(work_arrived_, kForever, [&] { return stopping_ || !pending_.empty(); }) && !pending_.empty()) {
    if (turns_) wait_until(turns_->changed, kForever, [&] { return turns_->order.front() == this; });
    for (const auto& command : pending_.front()) run(*command);
    if (turns_) {
      turns_->order.pop_front();
      turns_->changed.notify_all();
    }
    pending_.pop_front();
    ++finished_;
    finish_deferred_frees(*context_);
    work_finished_.notify_all();
    context_->progress.notify_all();
  }
  context_->engines.erase(this);
}

void Engine::run(const Command& command) {
  for (const auto& signal : command.waits) signal->await();
  if (command.hangs) {
    driver().is_hung = true;
    wait_until(work_arrived_, kForever, [] { return false; });
  }
  const uint64_t start = now();
  try {
    if (command.work && context_->status == ZE_RESULT_SUCCESS) {
      const Window window(command.uses);
      command.work();
    }
  } catch (...) {
    const bool unmapped = current_failure() == ZE_RESULT_ERROR_DEVICE_LOST;
    fprintf(stderr, "ze_test: device lost: a command %s\n",
            unmapped ? "used memory that is freed or closed to it" : "failed");
    context_->status = ZE_RESULT_ERROR_DEVICE_LOST;
  }
  // Also after a fault, so that those who wait learn of it.
  if (command.signal) command.signal->raise(start);
}

void zeCommandQueueCreate(ze_context_handle_t context, ze_device_handle_t device, const ze_command_queue_desc_t* desc,
                          ze_command_queue_handle_t* out) {
  const auto queue = std::make_shared<Queue>();
  queue->context = lookup<Context>(context);
  queue->device = &queue->context->device(device);
  queue->engine = Engine::start(queue->context, *queue->device, *desc);
  *out = publish(queue);
}

void zeCommandQueueDestroy(ze_command_queue_handle_t handle) {
  const auto queue = lookup<Queue>(handle);
  queue->engine->stop();
  destroy(*queue);
}

void zeCommandQueueExecuteCommandLists(ze_command_queue_handle_t handle, uint32_t count,
                                       ze_command_list_handle_t* lists, ze_fence_handle_t fence_handle) {
  const auto queue = lookup<Queue>(handle);
  Commands commands;
  for (ze_command_list_handle_t list_handle : std::span(lists, count)) {
    const auto list = lookup<List>(list_handle);
    require(!list->engine && list->ordinal == queue->engine->desc().ordinal, ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE);
    require(list->closed && list->context == queue->context);
    require(list->device == queue->device || list->device == queue->device->parent);
    commands.insert(commands.end(), list->commands.begin(), list->commands.end());
  }
  if (fence_handle) {
    const auto fence = lookup<Fence>(fence_handle);
    require(fence->queue == queue, ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
    commands.push_back(std::make_shared<Command>(Command{.work = nullptr, .signal = fence->signal}));
  }
  queue->engine->submit(std::move(commands));
}

ze_result_t zeCommandQueueSynchronize(ze_command_queue_handle_t handle, uint64_t timeout) {
  return lookup<Queue>(handle)->engine->wait(timeout);
}

void zeFenceCreate(ze_command_queue_handle_t queue, const ze_fence_desc_t* desc, ze_fence_handle_t* out) {
  const auto fence = std::make_shared<Fence>();
  fence->queue = lookup<Queue>(queue);
  *fence->signal->flag = desc->flags & ZE_FENCE_FLAG_SIGNALED;
  *out = publish(fence);
}

void zeFenceDestroy(ze_fence_handle_t handle) { destroy(*lookup<Fence>(handle)); }

ze_result_t zeFenceHostSynchronize(ze_fence_handle_t handle, uint64_t timeout) {
  const auto fence = lookup<Fence>(handle);
  return fence->signal->wait(*fence->queue->context, timeout);
}

ze_result_t zeFenceQueryStatus(ze_fence_handle_t handle) { return ze_test::zeFenceHostSynchronize(handle, 0); }

void zeFenceReset(ze_fence_handle_t handle) { *lookup<Fence>(handle)->signal->flag = false; }

}  // namespace calrun::ze_test
