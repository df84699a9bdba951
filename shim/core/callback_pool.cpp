#include "shim/core/callback_pool.h"

#include <sched.h>

#include <vector>

#include "protocol/base/files.h"
#include "protocol/base/log.h"
#include "shim/core/channel.h"
#include "shim/core/per_process.h"
#include "shim/core/threads.h"

namespace calrun::shim {
namespace {

constexpr uint64_t kEveryNode = UINT64_MAX;

// From a list such as 0-3,8. Empty if there is no such node.
cpu_set_t cores_of_node(size_t node) {
  cpu_set_t cores{};
  for (const std::string& range :
       split(read_file(text("/sys/devices/system/node/node{}/cpulist", node)).value_or(""), ",\n")) {
    const std::vector<std::string> ends = split(range, "-");
    const uint64_t last = std::min<uint64_t>(parse_unsigned(ends.back()).value_or(0), CPU_SETSIZE - 1);
    for (uint64_t core = parse_unsigned(ends.front()).value_or(0); core <= last; ++core) CPU_SET(core, &cores);
  }
  return cores;
}

// One set for each pool. Without a node, that is the process's own.
std::vector<cpu_set_t> cores_of_pools(uint64_t nodes) {
  std::vector<cpu_set_t> pools;
  for (size_t node = 0; node < 64; ++node) {
    const cpu_set_t cores = (nodes >> node & 1) != 0 ? cores_of_node(node) : cpu_set_t{};
    if (CPU_COUNT(&cores) != 0) pools.push_back(cores);
  }
  if (pools.empty()) sched_getaffinity(getpid(), sizeof(cpu_set_t), &pools.emplace_back());
  return pools;
}

}  // namespace

CallbackPool& CallbackPool::get() { return per_process<CallbackPool>(); }

void CallbackPool::run(std::function<void()> callback, uint64_t numa_nodes) {
  const RuntimeOptions& options = runtime_options();
  if (options.callbacks == RuntimeOptions::Callbacks::kSingleThread) return callback();
  const Layout wanted{options.callback_threads, !options.follows_numa ? 0 : numa_nodes != 0 ? numa_nodes : kEveryNode};
  std::unique_lock lock(mutex_);
  due_.push_back(std::move(callback));
  changed_.notify_all();
  try {
    if (wanted != layout_) start_threads(wanted);
  } catch (const std::exception& error) {
    log::warning("cannot start the threads for callbacks: {}", error.what());
    while (!due_.empty()) run_next(lock);
  }
}

bool CallbackPool::help() {
  std::unique_lock lock(mutex_);
  if (due_.empty()) return false;
  run_next(lock);
  return true;
}

void CallbackPool::start_threads(Layout layout) {
  ++generation_;
  layout_ = {};
  for (const cpu_set_t& cores : cores_of_pools(layout.nodes)) {
    const bool is_auto = layout.threads == RuntimeOptions::kOneForEachCore;
    for (uint32_t left = is_auto ? std::max(CPU_COUNT(&cores), 1) : layout.threads; left != 0; --left) {
      start_thread("calrun-pool", [this, cores, generation = generation_] {
        sched_setaffinity(0, sizeof cores, &cores);
        work(generation);
      });
    }
  }
  layout_ = layout;
}

void CallbackPool::work(uint64_t generation) {
  for (std::unique_lock lock(mutex_);; run_next(lock)) {
    changed_.wait(lock, [&] { return !due_.empty() || generation != generation_; });
    if (generation != generation_) return;
  }
}

void CallbackPool::run_next(std::unique_lock<std::mutex>& lock) {
  std::function<void()> callback = std::move(due_.front());
  due_.pop_front();
  lock.unlock();
  run_and_log([&] { std::exchange(callback, nullptr)(); });
  lock.lock();
}

}  // namespace calrun::shim
