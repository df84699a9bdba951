#include "daemon/cuda/client.h"

#include <thread>

#include "generated/cuda/handlers.h"
#include "generated/cuda/ops.h"
#include "protocol/log.h"

namespace calrun::worker::cuda {

Client::Client(Machine& its_machine, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant)
    : machine(its_machine), link(std::move(its_link)), tenant(its_tenant) {}

Client::~Client() {
  if (board) board->abandon();
  machine.print_desk.leave(this);
  // Kernels of one context may use the memory of another.
  for (const auto& context : contexts_) finish_work(*context, true);
  if (!contexts_.empty()) make_current(contexts_.front()->real.get());
  for (const auto& [start, mapping] : mappings) driver().cuMemUnmap(start, mapping.size);
  const bool had_memory_of_graphs = free_memory_of_graphs();
  ranges.clear();
  ledger.clear();
  for (const auto& context : contexts_) {
    if (had_memory_of_graphs)
      machine.release_later(context->real,
                            [device = context->device.handle] { driver().cuDeviceGraphMemTrim(device); });
  }
  board.reset();
  make_current(nullptr);
}

// The driver keeps what a graph has allocated also when the graph is gone. Freeing what is not allocated just fails.
bool Client::free_memory_of_graphs() {
  bool any = false;
  ranges.for_each([&](const Range& range) {
    if (range.kind != Range::kOfGraph || contexts_.empty()) return;
    any = true;
    machine.release_later(contexts_.front()->real, [start = range.start] { driver().cuMemFree_v2(start); });
  });
  return any;
}

int32_t Client::execute(uint16_t op, Request& request) {
  current_handle_ = request.in.get<CUcontext>();
  const auto named = context_names_.find(current_handle_);
  current_ = named == context_names_.end() ? nullptr : named->second;
  make_current(current_ != nullptr ? current_->real.get() : nullptr);

  int32_t status = CUDA_SUCCESS;
  try {
    if (const auto refusal =
            check_object_limit(ledger.size() + ranges.size(), op < kOpNames.size() ? kOpNames[op] : ""))
      throw Explained(CUDA_ERROR_OUT_OF_MEMORY, *refusal);
    status = handle(op, *this, request);
  } catch (const Failure& failure) {
    if (const auto* explained = dynamic_cast<const Explained*>(&failure)) text.remark(explained->explanation);
    status = failure.status;
    request.out.clear();
  }
  // Programs ask for the version to learn whether a context is still there, and look for the first code.
  if (status == CUDA_ERROR_INVALID_CONTEXT && current_handle_ != nullptr && current_ == nullptr &&
      static_cast<Op>(op) != Op::cuCtxGetApiVersion) {
    status = CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }
  note(status);
  if (status == CUDA_ERROR_OUT_OF_MEMORY && tenant.site.cache.release_all()) is_memory_on_its_way_ = true;
  // One thread's flood of commands must not keep another's wait from ending.
  constexpr uint32_t kCommandsBetweenPolls = 32;
  if (++commands_ % kCommandsBetweenPolls == 0) watcher.poll();

  Trailer trailer = ranges.take_newest();
  trailer.has_text = text.any() ? 1 : 0;
  trailer.is_worth_retrying = std::exchange(is_memory_on_its_way_, false) && status == CUDA_ERROR_OUT_OF_MEMORY ? 1 : 0;
  request.out.put(trailer);
  return status;
}

void Client::note(int32_t status) {
  if (!is_sticky(status) || std::exchange(knows_of_fault_, true)) return;
  const std::string suspects = tenant.site.note_fault();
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
  if (may_have_asserted) text.add_failed_assertions();
  const char* name = "an error";
  driver().cuGetErrorName(static_cast<CUresult>(status), &name);
  text.remark(
      calrun::text("the shared CUDA context of worker {} has ended with {}{}; new processes get a fresh one, and "
                   "CAL_GROUP keeps clients apart",
                   getpid(), name, suspects));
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
  if (handle == nullptr || context_names_.contains(handle)) throw ProtocolError("a new context's handle is taken");
  Context& made = *contexts_.emplace_back(std::make_unique<Context>(handle, device, link, contexts_));
  tenant.use(device.shared());
  context_names_[handle] = &made;
  ledger.add(key_of(made), {});
}

void Client::rename_context(CUcontext handle, CUcontext new_handle) {
  Context& renamed = context(handle);
  context_names_[new_handle] = &renamed;
  renamed.handle = new_handle;
}

void Client::finish_work(Context& context, bool has_gone) {
  const Current current(context.real.get());
  while (!context.captures.empty()) abandon_capture(*context.captures.begin()->first);
  const std::vector<std::shared_ptr<Stream>> streams = context.streams();
  for (const auto& stream : streams) {
    try {
      after(stream, false, [](CUresult /*status*/) {});
    } catch (const Failure& failure) {
      note(failure.status);
    }
  }
  Clock::time_point last_try = Clock::now();
  for (const auto& stream : streams) {
    for (watcher.poll(); watcher.is_watching(stream.get()); watcher.poll()) {
      std::this_thread::sleep_for(watcher.poll_period());
      if (!has_gone || Clock::now() - last_try < std::chrono::milliseconds(100)) continue;
      last_try = Clock::now();
      try {
        awaited_values.meet_all(context, ranges);
      } catch (const Failure& failure) {
        note(failure.status);
      }
    }
  }
}

void Client::close_context(CUcontext handle) {
  Context& closing = context(handle);
  finish_work(closing);
  make_current(closing.real.get());
  ranges.erase_owned_by(key_of(closing));
  ledger.forget(key_of(closing));
  make_current(nullptr);
  current_ = nullptr;
  current_handle_ = nullptr;
  std::erase_if(context_names_, [&](const auto& name) { return name.second == &closing; });
  std::erase_if(contexts_, [&](const auto& context) { return context.get() == &closing; });
}

Context& Client::context(CUcontext handle_untrusted) const {
  if (handle_untrusted == nullptr) {
    require(current_ != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    return *current_;
  }
  const auto named = context_names_.find(handle_untrusted);
  require(named != context_names_.end(), CUDA_ERROR_INVALID_CONTEXT);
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
