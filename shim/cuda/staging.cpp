#include "shim/cuda/staging.h"

#include <deque>

#include <bit>
#include <map>
#include "shim/core/per_process.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/host_functions.h"
#include "shim/cuda/host_memory.h"

namespace calrun::shim::cuda {
namespace {

// Enough for the shim's copy of one chunk to overlap the device's of others.
constexpr size_t kSlots = 4;

std::shared_ptr<StagedCopy> stage(const Chunks& chunks, size_t slots) {
  return std::make_shared<StagedCopy>(
      chunks.host, slots, [](size_t size) { return std::make_shared<Window>(HostMemory::get().stage(size)); });
}

// Staging that the device has yet to use, though the calls have returned.
class Unfinished {
 public:
  void keep(std::shared_ptr<StagedCopy> copy, Completion done) {
    const std::lock_guard lock(mutex_);
    // Streams finish in any order. Looking at all only when they have doubled keeps the cost constant for each.
    if (copies_.size() > next_sweep_) {
      std::erase_if(copies_, [](const auto& earlier) { return earlier.second.is_done(); });
      next_sweep_ = 2 * copies_.size();
    }
    copies_.emplace_back(std::move(copy), std::move(done));
  }

  // A bare driver also makes a pageable copy wait once its own staging is full.
  void make_room() {
    for (std::unique_lock lock(mutex_); Window::is_over_budget() && !copies_.empty(); lock.lock()) {
      const auto oldest = std::move(copies_.front());
      copies_.pop_front();
      lock.unlock();
      Client::get().connection.await(oldest.second);
    }
  }

 private:
  std::mutex mutex_;
  std::deque<std::pair<std::shared_ptr<StagedCopy>, Completion>> copies_;
  size_t next_sweep_ = 0;
};

// The chunks of one copy that are in the stream. Their staging outlasts them, also if a later one fails.
class Pipeline {
 public:
  Pipeline(CUstream stream, const Chunks& chunks) : copy(stage(chunks, kSlots)), stream_(stream), chunks_(chunks) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() {
    if (!queued_.empty()) per_process<Unfinished>().keep(copy, std::move(queued_.back()));
  }

  void send(size_t chunk, Wait wait) {
    chunks_.enqueue(chunk, number_of(copy->slot_of(chunk)));
    queued_.push_back(Client::get().watch(wait, Thread::get().resolve(stream_)));
  }
  void await_oldest() {
    check(Client::get().await(queued_.front()));
    queued_.pop_front();
  }

  const std::shared_ptr<StagedCopy> copy;

 private:
  CUstream stream_;
  const Chunks& chunks_;
  std::deque<Completion> queued_;
};

// The copies of a stream run one after another, so one window serves all that it has.
std::shared_ptr<Window> window_of(CUstream stream, size_t size) {
  struct Windows {
    std::mutex mutex;
    std::map<std::tuple<CUcontext, CUstream, uint32_t>, std::weak_ptr<Window>> of_stream;
  };
  auto& windows = per_process<Windows>();
  stream = Thread::get().resolve(stream);
  const std::tuple key(Thread::get().current_handle(), stream, Client::get().epochs.of(number_of(stream)).load());
  const std::lock_guard lock(windows.mutex);
  std::shared_ptr<Window> window = windows.of_stream[key].lock();
  if (window && window->block.ref().size >= size) return window;
  std::erase_if(windows.of_stream, [](const auto& each) { return each.second.expired(); });
  windows.of_stream[key] = window = std::make_shared<Window>(HostMemory::get().stage(std::bit_ceil(size)));
  return window;
}

// A graph may run twice at once, so there each chunk has its own slot. In a stream, one slot serves them all.
void copy_in_stream(CUstream stream, const Chunks& chunks, bool is_upload) {
  const bool is_captured = is_capturing(stream);
  HostFunctions& functions = HostFunctions::get();
  // So that no other thread's copy comes between a chunk's two steps.
  struct OneAtATime : std::mutex {};
  const std::lock_guard lock(per_process<OneAtATime>());
  const std::shared_ptr<StagedCopy> copy =
      is_captured ? stage(chunks, SIZE_MAX)
                  : std::make_shared<StagedCopy>(chunks.host, 1, [&](size_t size) { return window_of(stream, size); });
  for (size_t chunk = 0; chunk < copy->chunks(); ++chunk) {
    if (is_upload) functions.enqueue(stream, {[copy, chunk](CUresult) { copy->fill(chunk); }});
    chunks.enqueue(chunk, number_of(copy->slot_of(chunk)));
    if (!is_upload) functions.enqueue(stream, {[copy, chunk](CUresult) { copy->empty(chunk); }});
  }
  // Holds the staging until the device has read it.
  if (is_upload && !is_captured) functions.enqueue(stream, {[copy](CUresult) {}});
}

}  // namespace

void upload(CUstream stream, const Chunks& chunks, Timing timing) {
  if (timing == Timing::kInStream) return copy_in_stream(stream, chunks, true);
  per_process<Unfinished>().make_room();
  Pipeline pipeline(stream, chunks);
  const size_t count = chunks.host.size();
  for (size_t chunk = 0; chunk < count; ++chunk) {
    if (chunk >= kSlots) pipeline.await_oldest();
    pipeline.copy->fill(chunk);
    pipeline.send(chunk, count > kSlots ? Wait::kChunk : Wait::kStaging);
  }
}

void download(CUstream stream, const Chunks& chunks, Timing timing) {
  if (timing == Timing::kInStream) return copy_in_stream(stream, chunks, false);
  Pipeline pipeline(stream, chunks);
  const size_t count = chunks.host.size();
  for (size_t chunk = 0, sent = 0; chunk < count; ++chunk) {
    for (; sent < std::min(count, chunk + kSlots); ++sent) pipeline.send(sent, Wait::kChunk);
    pipeline.await_oldest();
    pipeline.copy->empty(chunk);
  }
}

}  // namespace calrun::shim::cuda
