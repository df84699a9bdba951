#include "shim/cuda/client.h"

#include <pthread.h>

#include <thread>

#include "protocol/base/log.h"
#include "protocol/cuda/device_facts.h"
#include "shim/core/adoption.h"
#include "shim/core/per_process.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/route.h"

namespace calrun::shim::cuda {
namespace {

struct ThreadCount {
  std::atomic<uint64_t> threads{0};
};

// Not a thread_local object, which would be gone when the main thread runs its atexit handlers.
struct ThreadSlot {
  const ThreadCount* process;
  Thread* thread;
};
thread_local ThreadSlot thread_slot{};

void forget_thread(void* /*mark*/) {
  try {
    Client* client = Client::if_started();
    if (client != nullptr && Thread::get().has_own_stream) {
      client->allocations.release_held();
      client->post(Op::kForgetThread, stream_of_thread(Thread::get().id));
    }
  } catch (const std::exception& error) {
    log::debug("a thread's stream stays until its context ends: {}", error.what());
  }
  delete std::exchange(thread_slot, {}).thread;
}

}  // namespace

Thread& Thread::get() {
  const ThreadSlot slot = thread_slot;
  // A forked child starts afresh.
  return slot.process == &per_process<ThreadCount>() ? *slot.thread : make();
}

Thread& Thread::make() {
  auto& process = per_process<ThreadCount>();
  static const pthread_key_t ending = [] {
    pthread_key_t key{};
    if (const int error = pthread_key_create(&key, forget_thread))
      throw_errno("cannot keep a thread's contexts", error);
    return key;
  }();
  thread_slot = {&process, new Thread()};
  thread_slot.thread->id = ++process.threads;
  pthread_setspecific(ending, &thread_slot);
  return *thread_slot.thread;
}

CUcontext Thread::current_handle() const { return contexts.empty() ? nullptr : contexts.back()->handle.load(); }

CUstream Thread::resolve(CUstream stream) {
  if (stream == nullptr && !TwinScope::is_open) return CU_STREAM_LEGACY;
  if (stream != nullptr && stream != CU_STREAM_PER_THREAD) return stream;
  has_own_stream = true;
  return stream_of_thread(id);
}

Client& Client::get() {
  Client* client = if_started();
  if (client == nullptr) throw Failure(CUDA_ERROR_NOT_INITIALIZED);
  client->connection.channel().check_lifeline();
  return *client;
}

Client* Client::if_started() {
  Client* client = if_connected();
  return client != nullptr && client->is_started_ ? client : nullptr;
}

Client::WorkersDriver Client::ask_for_driver(bool is_required) {
  Reply reply = call(Op::kGetDriver, static_cast<uint8_t>(is_required));
  return {reply.payload.get<int>(), std::string(reply.payload.get_text()), reply.payload.get<uint8_t>() != 0};
}

void Client::open_log() {
  const char* name = getenv("CUDA_LOG_FILE");
  if (name == nullptr || *name == '\0') return;
  log_ = std::string_view(name) == "stdout" ? stdout : std::string_view(name) == "stderr" ? stderr : fopen(name, "ae");
  if (log_ == nullptr) return log::warning("cannot write to CUDA_LOG_FILE={}: {}", name, describe_errno());
  connection.show_driver_log = [this](std::string_view lines) {
    fwrite(lines.data(), 1, lines.size(), log_);
    fflush(log_);
    Thread::get().has_logged = true;
  };
}

CUresult Client::start() {
  std::call_once(started_, [&] {
    open_log();
    const char* blocking = getenv("CUDA_LAUNCH_BLOCKING");
    launches_block = blocking != nullptr && std::strtol(blocking, nullptr, 10) != 0;
    Command command(Op::kInit);
    command.put_string(getenv(kMaskVariable));
    command.put_string(getenv("CUDA_DEVICE_ORDER"));
    command.put_array(std::string(value_of(current_environment(), kMpsLimitVariable)));
    command.put(static_cast<uint8_t>(log_ != nullptr));
    command.put(static_cast<uint8_t>(may_make_ipc_handles()));
    Reply reply = exchange(command);
    start_status_ = static_cast<CUresult>(reply.status);
    if (start_status_ == CUDA_SUCCESS) {
      device_count = reply.payload.get<int>();
      has_hidden_devices = reply.payload.get<size_t>() != 0;
      inspects_arguments = reaches_pageable = reply.payload.get<uint8_t>() != 0;
    }
    is_started_ = start_status_ == CUDA_SUCCESS;
  });
  return start_status_;
}

Reply Client::exchange(const Command& command) {
  if (command.op != Op::cuMemAllocAsync && command.op != Op::cuMemAllocFromPoolAsync) allocations.release_held();
  Reply reply = ApiClient::exchange(command);
  const Bytes whole = reply.payload.rest();
  const auto trailer = Reader(whole.last(sizeof(Trailer))).get<Trailer>();
  reply.payload = Reader(whole.first(whole.size() - sizeof trailer));
  if (trailer.size != 0) addresses.claim(trailer.start, trailer.size);
  // From now on every call gets the error at once.
  if (is_sticky(reply.status)) ++epochs.everything;
  return reply;
}

Reply Client::ask_once(const Command& command) {
  constexpr size_t kMostAnswers = 16384;
  const uint64_t question =
      completed(ValidationKey().add(command.bytes()).add(epochs.attributes), command.op, nullptr).digest();
  std::vector<std::byte>& answer = command.thread.last_answer;
  std::unique_lock lock(answers_mutex_);
  if (const auto found = answers_.find(question); found != answers_.end()) {
    answer = found->second;
    return {CUDA_SUCCESS, {}, Reader(answer)};
  }
  lock.unlock();
  Reply reply = exchange(command);
  lock.lock();
  if (answers_.size() == kMostAnswers) answers_.clear();
  if (const Bytes given = reply.payload.rest(); reply.status == CUDA_SUCCESS)
    answers_.try_emplace(question, given.begin(), given.end());
  return reply;
}

CUresult Client::submit(const Command& command, ValidationKey key) {
  if (inspects_arguments.load(std::memory_order_relaxed)) Adoption::merge_those_in_use();
  key = completed(key, command.op, command.context);
  return static_cast<CUresult>(captures == 0 ? post_if_validated(command, key) : exchange(command).status);
}

CUresult Client::await(const Completion& done) {
  const auto status = static_cast<CUresult>(connection.await(done, Connection::Help::kWithCallbacks));
  if (is_sticky(status)) ++epochs.everything;
  const CUresult earlier = deferred_error();
  return status != CUDA_SUCCESS ? status : earlier;
}

CUresult Client::deferred_error() {
  Adoption::merge_those_in_use();
  const int32_t status = connection.take_deferred_error();
  if (is_sticky(status)) ++epochs.everything;
  return static_cast<CUresult>(status);
}

bool Client::is_workers(CUdeviceptr address) const {
  const AddressSpace::Owner owner = addresses.owner_of(address);
  if (owner == AddressSpace::Owner::kBoth) refuse("an address that is both this process's own memory and the device's");
  return owner == AddressSpace::Owner::kWorker;
}

void Client::log_failure(const char* function, const char* error) {
  if (log_ == nullptr || std::exchange(Thread::get().has_logged, false)) return;
  fputs(text("[CUDA][E] Returning {} from {}\n", error, function).c_str(), log_);
  fflush(log_);
}

}  // namespace calrun::shim::cuda
