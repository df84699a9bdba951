#include "daemon/cuda/client.h"

#include <thread>

#include "daemon/cuda/movable_allocation.h"
#include "generated/cuda/handlers.h"
#include "generated/cuda/ops.h"
#include "protocol/base/log.h"

namespace calrun::worker::cuda {

namespace {

int32_t code_for_unknown(ObjectKey key) {
  if (key.kind == kKindOf<CUcontext>) return CUDA_ERROR_INVALID_CONTEXT;
  // The newer parts of the API have no code of their own for this.
  return key.kind < kKindOf<Texture> ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

Client::Client(DriverState& its_driver_state, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant)
    : ApiSession(kBuiltApi, {code_for_unknown, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY}, std::move(its_link),
                 its_tenant),
      driver_state(its_driver_state) {
  ++driver_state.clients;
}

Client::~Client() {
  --driver_state.clients;
  current_ = nullptr;
  reader_of_log = nullptr;
  // Kernels of one context may use the memory of another.
  for (const auto& context : contexts_) watch_all_work(*context);
  wait_until([&] {
    if (!poller->is_idle()) unblock();
    return poller->is_idle();
  });
  if (!contexts_.empty()) make_current(contexts_.front()->real.get());
  const bool had_memory_of_graphs = has_memory_of_graphs();
  objects.clear();
  for (const auto& context : contexts_) {
    if (had_memory_of_graphs)
      driver_state.release_later(context->real,
                                 [device = context->device.handle] { driver().cuDeviceGraphMemTrim(device); });
  }
  board.reset();
  make_current(nullptr);
}

void Client::unblock() {
  if (Clock::now() < next_unblocking_) return;
  if (board) board->abandon();
  // Not the first time: most work ends by itself.
  const bool is_overdue =
      std::exchange(next_unblocking_, Clock::now() + std::chrono::milliseconds(100)) != Clock::time_point();
  try {
    for (const auto& context : contexts_) {
      if (is_overdue) awaited_values.meet_all(*context, objects);
    }
  } catch (const Failure& failure) {
    note(failure.status);
  }
}

int32_t Client::execute(Request& request) {
  auto* handle_of_context = request.in.get<CUcontext>();
  const auto found = context_handles_.find(handle_of_context);
  current_ = found != context_handles_.end() ? found->second : nullptr;
  const bool is_destroyed = handle_of_context != nullptr && current_ == nullptr;
  make_current(current_ != nullptr ? current_->real.get() : nullptr);
  reader_of_log = keeps_driver_log ? link.get() : nullptr;
  trailer_ = {};

  int32_t status = CUDA_SUCCESS;
  try {
    status = handle(*this, request);
  } catch (const Failure& failure) {
    if (const auto* explained = dynamic_cast<const Explained*>(&failure)) link->remark(explained->explanation);
    status = failure.status;
    request.out.clear();
  }
  request.out.put(trailer_);
  // Programs ask for the version to learn whether a context is still there, and look for the first code.
  const bool asks_for_version = static_cast<Op>(request.op) == Op::cuCtxGetApiVersion;
  return status == CUDA_ERROR_INVALID_CONTEXT && is_destroyed && !asks_for_version ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                                                                                   : status;
}

std::string Client::describe_fault(int32_t status) {
  bool may_have_asserted = false;
  for (const auto& context : contexts_) {
    for (const auto& stream : context->streams()) {
      if (stream->last_that_may_assert <= stream->finished) continue;
      may_have_asserted = true;
      // The driver writes the text when it synchronises, which after a fault takes no time.
      if (status == CUDA_ERROR_ASSERT && driver().cuStreamQuery(stream->real) == status)
        driver().cuStreamSynchronize(stream->real);
    }
  }
  if (may_have_asserted) link->add_text(kKernelErrors, failed_assertions());
  const char* name = "an error";
  driver().cuGetErrorName(static_cast<CUresult>(status), &name);
  return text("the shared CUDA context of worker {} has ended with {}", getpid(), name);
}

Range& Client::add_range(std::shared_ptr<Range> range, ObjectKey parent) {
  Range& added = objects.add_range(std::move(range), parent);
  trailer_ = {added.start, added.size};
  if (added.kind != Range::kOfGraph) return added;
  // The driver keeps what a graph has allocated also when the graph is gone. Freeing what is not allocated just fails.
  added.release = [this, start = added.start] {
    if (!contexts_.empty())
      driver_state.release_later(contexts_.front()->real, [start] { driver().cuMemFree_v2(start); });
    return CUDA_SUCCESS;
  };
  return added;
}

bool Client::has_memory_of_graphs() const {
  return std::ranges::any_of(objects.all(ObjectKey::kRange), [](const Object* range) {
    return static_cast<const Range*>(range)->kind == Range::kOfGraph;
  });
}

Device& Client::device(CUdevice ordinal_untrusted) const {
  require(ordinal_untrusted >= 0 && static_cast<size_t>(ordinal_untrusted) < devices.size(), CUDA_ERROR_INVALID_DEVICE);
  return *devices[ordinal_untrusted];
}

CUdevice Client::ordinal_of(CUdevice real) const {
  for (size_t ordinal = 0; ordinal < devices.size(); ++ordinal) {
    if (devices[ordinal]->handle == real) return static_cast<CUdevice>(ordinal);
  }
  return CU_DEVICE_INVALID;
}

void Client::open_context(CUcontext handle, Device& device) {
  if (handle == nullptr || context_handles_.contains(handle)) throw ProtocolError("a new context's handle is taken");
  // The first client of a device waits for its context to be made.
  const bool renews = device.has_printed && driver_state.clients == 1 && contexts_.empty();
  const RealContext real = device.has_context() && !renews ? nullptr : blocking([&] {
    RealContext held = device.hold_context();
    if (renews) renew_context(device);
    return held;
  });
  Context& made = *contexts_.emplace_back(std::make_unique<Context>(handle, device, link, contexts_));
  tenant.use(device.shared());
  context_handles_[handle] = &made;
  objects.own(key_of_context(made), {});
  for (const Object* range : objects.all(ObjectKey::kRange)) {
    if (MovableAllocation* movable = movable_of(static_cast<const Range*>(range))) movable->open_to(device);
  }
}

bool Client::renew_context(Device& device) const {
  tenant.worker.cache.release_all();
  driver_state.reaper.drain(std::chrono::seconds(1));
  return device.renew_context();
}

void Client::rename_context(CUcontext handle, CUcontext new_handle) {
  Context& renamed = context(handle);
  context_handles_[new_handle] = &renamed;
  renamed.handle = new_handle;
}

void Client::watch_all_work(Context& context) {
  const Current current(context.real.get());
  while (!context.captures.empty()) abandon_capture(*context.captures.begin()->first);
  for (const auto& stream : std::vector(context.streams())) {
    try {
      after(stream, false, [](int32_t /*status*/) {});
    } catch (const Failure& failure) {
      note(failure.status);
    }
  }
}

bool Client::has_watched_work(const Context& context) const {
  return std::ranges::any_of(context.streams(),
                             [&](const auto& stream) { return poller->is_watching(number_of(stream.get())); });
}

void Client::close_context(CUcontext handle) {
  Context& closing = context(handle);
  make_current(nullptr);
  BlockingCalls::require_own_thread();
  std::erase_if(context_handles_, [&](const auto& each) { return each.second == &closing; });
  ++closing_contexts_;
  // Any other blocking call may be using the context.
  const auto is_unused = [&] { return !has_watched_work(closing) && blocking_calls.size() == closing_contexts_; };
  watch_all_work(closing);
  wait_until(is_unused);
  make_current(closing.real.get());
  objects.erase(key_of_context(closing));
  BlockingCalls::unpin();
  // A stream that another thread has used meanwhile has yet to retire.
  wait_until(is_unused);
  --closing_contexts_;
  make_current(nullptr);
  std::erase_if(contexts_, [&](const auto& context) { return context.get() == &closing; });
}

Context& Client::context(CUcontext handle_untrusted) const {
  if (handle_untrusted == nullptr) {
    require(current_ != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    return *current_;
  }
  const auto named = context_handles_.find(handle_untrusted);
  require(named != context_handles_.end(), CUDA_ERROR_INVALID_CONTEXT);
  return *named->second;
}

Context* Client::context_in(CUcontext real) const {
  if (current_ != nullptr && current_->real.get() == real) return current_;
  for (const auto& context : contexts_) {
    if (context->real.get() == real) return context.get();
  }
  return nullptr;
}

const HostCalls& Client::host_calls() const {
  if (!board) throw ProtocolError("a host call came before its board");
  return *board;
}

}  // namespace calrun::worker::cuda
