#include "shim/cuda/host_functions.h"

#include <thread>

#include "protocol/base/log.h"
#include "shim/core/per_process.h"
#include "shim/core/threads.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/host_memory.h"

namespace calrun::shim::cuda {

HostFunctions::Function host_function(CUhostFn function, void* data) {
  require(function != nullptr);
  return {.call = [function, data](CUresult /*status*/) { function(data); }, .given = {function, data}};
}

HostFunctions& HostFunctions::get() {
  Client::get();
  return per_process<HostFunctions>();
}

void HostFunctions::open() {
  Block memory = HostMemory::get().stage(sizeof(HostCallBoard));
  auto* board = new (memory.data()) HostCallBoard();
  Client::get().call(Op::kOpenBoard, board);
  memory_ = std::move(memory);
  board_ = board;
  start_thread("calrun-callback", [this] { serve(); });
}

void HostFunctions::add(Function function, const std::function<void(uint32_t gate)>& send) {
  std::unique_lock lock(mutex_);
  if (board_ == nullptr) open();
  if (age_of_gate_.size() == HostCallBoard::kGates)
    throw Error(text("more than {} host functions are pending", HostCallBoard::kGates));
  // In rotation, so that a gate is not closed again before the device has seen it open.
  do {
    next_gate_ = (next_gate_ + 1) % HostCallBoard::kGates;
  } while (age_of_gate_.contains(next_gate_));
  const uint32_t gate = next_gate_;
  board_->gates[gate].is_retired = 0;
  age_of_gate_[gate] = ++added_;
  functions_[added_] = {gate, std::make_shared<Function>(std::move(function))};
  lock.unlock();
  has_functions_.notify_one();
  try {
    send(gate);
  } catch (const std::exception&) {
    remove(gate);
    throw;
  }
}

void HostFunctions::enqueue(CUstream stream, Function function) {
  function.is_called_once = !is_capturing(stream);
  add(std::move(function),
      [&](uint32_t gate) { Client::get().call(Op::kHostCall, Thread::get().resolve(stream), gate); });
}

CUDA_HOST_NODE_PARAMS HostFunctions::given_for(uint32_t gate) {
  const std::lock_guard lock(mutex_);
  const CUDA_HOST_NODE_PARAMS given = functions_.at(age_of_gate_.at(gate)).second->given;
  if (given.fn == nullptr) refuse("asking about a host node that calrun added to stage a copy");
  return given;
}

bool HostFunctions::is_idle() {
  const std::lock_guard lock(mutex_);
  return functions_.empty();
}

void HostFunctions::remove(uint32_t gate) {
  // Declared first, so that what the function holds is freed after the lock.
  decltype(functions_)::node_type removed;
  const std::lock_guard lock(mutex_);
  if (const auto age = age_of_gate_.extract(gate)) removed = functions_.extract(age.mapped());
}

std::optional<HostFunctions::Entry> HostFunctions::oldest_with_news() {
  const std::lock_guard lock(mutex_);
  for (const auto& [age, entry] : functions_) {
    const HostCallBoard::Gate& gate = board_->gates[entry.first];
    if ((gate.calls != 0 || gate.is_retired != 0) && !running_.contains(entry.first)) return entry;
  }
  return std::nullopt;
}

void HostFunctions::await_functions() {
  std::unique_lock lock(mutex_);
  has_functions_.wait(lock, [&] { return !functions_.empty(); });
}

void HostFunctions::serve() {
  try {
    for (uint32_t handled = 0;;) {
      const uint32_t news = board_->news;  // Pairs with the increment in the worker's OpenBoards.
      const std::optional<Entry> next = news != handled ? oldest_with_news() : std::nullopt;
      if (!next) {
        handled = news;
        if (sleep_on(board_->bell, kLivenessPeriod, [&] { return board_->news != news; })) continue;
        await_functions();
        Client::get().connection.channel().check_alive();
        call_those_that_failed(std::nullopt);
        continue;
      }
      ++handled;
      const auto& [gate, function] = *next;
      if (board_->gates[gate].calls != 0) {
        start_call(*next);
      } else {
        if (function->retire) function->retire();
        remove(gate);
      }
    }
  } catch (const std::exception&) {
    call_those_that_failed(kDeviceLost);
  }
}

void HostFunctions::start_call(const Entry& entry) {
  std::unique_lock lock(mutex_);
  running_.insert(entry.first);
  lock.unlock();
  Client::get().connection.run_callback([this, entry, server = std::this_thread::get_id()] {
    const auto& [gate, function] = entry;
    Adoption::merge_those_in_use();
    if (function->call) function->call(CUDA_SUCCESS);
    Adoption::merge_those_in_use();
    --board_->gates[gate].calls;
    if (function->is_called_once) remove(gate);
    const std::lock_guard finishing(mutex_);
    running_.erase(gate);
    if (std::this_thread::get_id() == server) return;
    // News of this gate was passed over while it ran.
    ++board_->news;
    ring(board_->bell);
  });
}

void HostFunctions::call_those_that_failed(std::optional<CUresult> with) {
  std::unique_lock lock(mutex_);
  std::vector<Entry> failed;
  for (const auto& [age, entry] : functions_) {
    const Completion& earlier = entry.second->earlier_work;
    if (earlier && !running_.contains(entry.first) && (with || (earlier.is_done() && is_sticky(earlier.status()))))
      failed.push_back(entry);
  }
  lock.unlock();
  for (const auto& [gate, function] : failed) {
    function->call(with.value_or(static_cast<CUresult>(function->earlier_work.status())));
    remove(gate);
  }
}

}  // namespace calrun::shim::cuda
