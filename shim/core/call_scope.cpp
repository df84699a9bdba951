#include "shim/core/call_scope.h"

#include <sys/mman.h>

#include <mutex>
#include <unordered_map>
#include "protocol/base/files.h"
#include "protocol/base/log.h"
#include "protocol/base/thread_id.h"
#include "protocol/config/job.h"
#include "protocol/ipc/call_log.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/shared_memory.h"
#include "shim/core/per_process.h"
#include "shim/core/runtime_options.h"

namespace calrun::shim {
namespace {

thread_local uint64_t round_trips_of_thread = 0;
thread_local uint16_t kernel_of_thread = 0;

uint64_t nanoseconds_now() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

class Recorder {
 public:
  Recorder() {
    try {
      open(current_environment());
    } catch (const std::exception& error) {
      log::warning("this process's calls are left out of the trace and summary: {}", error.what());
    }
  }

  void record(const char* name, uint64_t start, uint64_t nanoseconds, uint64_t round_trips) {
    if (log_ == nullptr) return;
    const size_t slot = slot_of(name);
    const auto count_for = [&](auto& totals) {
      ++totals.calls;
      totals.nanoseconds += nanoseconds;
      totals.round_trips += round_trips;
    };
    count_for(log_->functions.at(slot));
    const uint16_t kernel = std::exchange(kernel_of_thread, 0);
    if (kernel != 0) count_for(log_->kernels.at(kernel - 1U));
    if (!is_traced_ || runtime_options().traced_rank.value_or(rank_) != rank_) return;
    const uint64_t number = log_->traced_calls++;
    if (number >= log_->calls.size()) return;
    CallLog::Call& call = log_->calls.at(number);
    call.start = start;
    call.nanoseconds = nanoseconds;
    call.thread = thread_id();
    call.kernel = kernel;
    call.round_trips = static_cast<uint16_t>(std::min<uint64_t>(round_trips, UINT16_MAX));
    call.function = static_cast<uint16_t>(slot + 1);
  }

  // 0 if the log has no room for it.
  uint16_t number_of_kernel(const std::string& name) {
    const std::lock_guard lock(mutex_);
    if (const auto known = kernels_.find(name); known != kernels_.end()) return known->second;
    if (log_ == nullptr || name.empty() || kernels_.size() == log_->kernels.size()) return 0;
    auto& room = log_->kernels.at(kernels_.size()).name;
    name.copy(room.data(), room.size());
    return kernels_[name] = static_cast<uint16_t>(++log_->named_kernels);
  }

  void note_direct(Api api) {
    if (log_ != nullptr) log_->direct_apis |= 1U << static_cast<int>(api);
  }

 private:
  void open(const Environment& environment) {
    runtime_options();
    const Descriptor file = create_sealed_file("calrun-calls", sizeof(CallLog));
    auto& log = memory_.emplace(file).as<CallLog>();
    madvise(&log, sizeof log, MADV_DONTDUMP);
    log.pid = getpid();
    log.rank = rank_of(environment).value_or(-1);
    command_of(getpid()).copy(log.command.data(), log.command.size());
    const Descriptor launcher = connect_to(std::string(value_of(environment, kCallLogVariable)));
    if (!launcher || !send_message(launcher.get(), MessageKind::kCallLog, {}, file.get()))
      throw Error("the calrun that asked for them has ended, or is on another host");
    // A process outside a parallel job is its only rank.
    rank_ = std::max(log.rank, 0);
    is_traced_ = environment.contains(kTraceVariable);
    log_ = &log;
  }

  // The table has more slots than the APIs have forwarded functions.
  size_t slot_of(const char* name) {
    const auto key = reinterpret_cast<uintptr_t>(name);
    for (size_t slot = key % log_->functions.size();; slot = (slot + 1) % log_->functions.size()) {
      CallLog::Function& function = log_->functions.at(slot);
      uintptr_t found = function.key;
      if (found == 0 && function.key.compare_exchange_strong(found, key)) {
        std::string_view(name).copy(function.name.data(), function.name.size());
        return slot;
      }
      if (found == key) return slot;
    }
  }

  std::mutex mutex_;
  std::unordered_map<std::string, uint16_t> kernels_;
  std::optional<SharedMemory> memory_;
  CallLog* log_ = nullptr;
  int32_t rank_ = 0;
  bool is_traced_ = false;
};

}  // namespace

const bool CallScope::kIsRecording = getenv(kCallLogVariable) != nullptr;

void CallScope::note_round_trip() { ++round_trips_of_thread; }

void CallScope::note_direct(Api api) {
  if (kIsRecording) per_process<Recorder>().note_direct(api);
}

void CallScope::name_kernel(const std::string& name) {
  kernel_of_thread = per_process<Recorder>().number_of_kernel(name);
}

void CallScope::begin(const char* function) {
  function_ = function;
  earlier_round_trips_ = round_trips_of_thread;
  start_ = nanoseconds_now();
}

void CallScope::end() const {
  const uint64_t nanoseconds = nanoseconds_now() - start_;
  try {
    per_process<Recorder>().record(function_, start_, nanoseconds, round_trips_of_thread - earlier_round_trips_);
  } catch (const std::exception& error) {
    log::debug("a call is not recorded: {}", error.what());
  }
}

}  // namespace calrun::shim
