#include "shim/cuda/client.h"

#include <pthread.h>

#include <thread>

#include "protocol/cuda/device_facts.h"
#include "protocol/log.h"
#include "shim/core/per_process.h"
#include "shim/cuda/contexts.h"

namespace calrun::shim::cuda {
namespace {

struct ClientSlot {
  std::mutex mutex;
  std::atomic<Client*> client{nullptr};
  std::atomic<uint64_t> threads{0};
};

// Not a thread_local object, which would be gone when the main thread runs its atexit handlers.
struct ThreadSlot {
  const ClientSlot* process;
  Thread* thread;
};
thread_local ThreadSlot thread_slot{};

void forget_thread(void* /*mark*/) {
  try {
    Client* client = Client::if_started();
    if (client != nullptr && Thread::get().has_own_stream)
      client->post(Command(Op::kForgetThread, stream_of_thread(Thread::get().id)));
  } catch (const std::exception& error) {
    log::debug("a thread's stream stays until its context ends: {}", error.what());
  }
  delete std::exchange(thread_slot, {}).thread;
}

void write_text(FILE* file, Bytes text) {
  if (!text.empty()) fwrite(text.data(), 1, text.size(), file);
}

}  // namespace

Thread& Thread::get() {
  const ThreadSlot slot = thread_slot;
  // A forked child starts afresh.
  return slot.process == &per_process<ClientSlot>() ? *slot.thread : make();
}

Thread& Thread::make() {
  auto& process = per_process<ClientSlot>();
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
  Client* client = per_process<ClientSlot>().client;
  return client != nullptr && client->is_started_ ? client : nullptr;
}

Client& Client::connected() {
  auto& slot = per_process<ClientSlot>();
  const std::lock_guard lock(slot.mutex);
  if (slot.client == nullptr) slot.client = new Client();
  return *slot.client;
}

Client::WorkersDriver Client::ask_for_driver(bool is_required) {
  Reply reply = call(Op::kGetDriver, static_cast<uint8_t>(is_required));
  return {reply.payload.get<int>(), std::string(reply.payload.get_text())};
}

void Client::open_log() {
  const char* name = getenv("CUDA_LOG_FILE");
  if (name == nullptr || *name == '\0') return;
  log_ = std::string_view(name) == "stdout" ? stdout : std::string_view(name) == "stderr" ? stderr : fopen(name, "ae");
  if (log_ == nullptr) log::warning("cannot write to CUDA_LOG_FILE={}: {}", name, describe_errno());
}

CUresult Client::start() {
  std::call_once(started_, [&] {
    open_log();
    const char* blocking = getenv("CUDA_LAUNCH_BLOCKING");
    launches_block = blocking != nullptr && std::strtol(blocking, nullptr, 10) != 0;
    Command command(Op::kInit);
    command.put_string(getenv("CUDA_VISIBLE_DEVICES"));
    command.put_string(getenv("CUDA_DEVICE_ORDER"));
    command.put_array(std::string(calrun::value_of(current_environment(), kMpsLimitVariable)));
    command.put(static_cast<uint8_t>(log_ != nullptr));
    Reply reply = exchange(command);
    verdict_ = static_cast<CUresult>(reply.status);
    if (verdict_ == CUDA_SUCCESS) {
      device_count = reply.payload.get<int>();
      has_hidden_devices = reply.payload.get<size_t>() != 0;
    }
    is_started_ = verdict_ == CUDA_SUCCESS;
  });
  return verdict_;
}

Reply Client::exchange(const Command& command) {
  log::performance("{} takes a round trip", kOpNames[static_cast<size_t>(command.op)]);
  Reply reply;
  Trailer trailer;
  using namespace std::chrono_literals;
  for (auto waited = 0ms;; waited += 10ms) {
    reply = connection.call(Api::kCuda, static_cast<uint16_t>(command.op), command.bytes());
    const Bytes whole = reply.payload.rest();
    trailer = Reader(whole.last(sizeof(Trailer))).get<Trailer>();
    reply.payload = Reader(whole.first(whole.size() - sizeof trailer));
    if (trailer.is_worth_retrying == 0 || waited > 1min) break;
    std::this_thread::sleep_for(5ms);
  }
  if (trailer.size != 0) addresses.claim(trailer.start, trailer.size);
  // From now on every call gets the error at once.
  if (is_sticky(reply.status)) ++epochs.everything;
  if (trailer.has_text != 0 && command.op != Op::kTakeText) show_text();
  return reply;
}

CUresult Client::submit(const Command& command, Shape shape) {
  const auto op = static_cast<uint16_t>(command.op);
  const auto ask = [&] { return exchange(command).status; };
  shape.add(uint64_t{op} << 32 | epochs.everything, number_of(command.context));
  return static_cast<CUresult>(captures == 0 ? connection.submit(Api::kCuda, op, command.bytes(), shape, ask) : ask());
}

CUresult Client::await(const Completion& done) {
  const auto status = static_cast<CUresult>(connection.await(done, Connection::Help::kWithCallbacks));
  if (is_sticky(status)) ++epochs.everything;
  if (done.reply_size() != 0) show_text();
  const CUresult earlier = deferred_error();
  return status != CUDA_SUCCESS ? status : earlier;
}

CUresult Client::deferred_error() {
  const std::optional<DeferredError> error = connection.take_deferred_error();
  if (!error) return CUDA_SUCCESS;
  ++epochs.everything;
  if (!is_sticky(error->status))
    log::warning("an earlier {} has failed with error {}", kOpNames.at(error->op), error->status);
  return is_sticky(error->status) || runtime_options().returns_deferred_errors ? static_cast<CUresult>(error->status)
                                                                               : CUDA_SUCCESS;
}

bool Client::is_workers(CUdeviceptr address) const {
  const AddressSpace::Owner owner = addresses.owner_of(address);
  if (owner == AddressSpace::Owner::kBoth) refuse("an address that is both this process's own memory and the device's");
  return owner == AddressSpace::Owner::kWorker;
}

void Client::show_text() {
  // Keeps it in order, and keeps a second waiter from returning before the first has written it.
  const std::lock_guard lock(text_mutex_);
  Reply reply = call(Op::kTakeText);
  const std::string_view remarks = reply.payload.get_text();
  const Bytes described = reply.payload.get_array();
  if (log_ != nullptr && !described.empty()) {
    write_text(log_, described);
    fflush(log_);
    Thread::get().has_logged = true;
  }
  // As the driver does: through the application's own buffers.
  write_text(stdout, reply.payload.get_array());
  write_text(stderr, reply.payload.get_array());
  for (const std::string& line : split(remarks, "\n")) log::error("{}", line);
}

void Client::log_failure(const char* function, const char* error) {
  if (log_ == nullptr || std::exchange(Thread::get().has_logged, false)) return;
  fprintf(log_, "[CUDA][E] Returning %s from %s\n", error, function);
  fflush(log_);
}

}  // namespace calrun::shim::cuda
