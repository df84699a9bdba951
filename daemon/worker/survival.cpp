#include "daemon/worker/survival.h"

#include "protocol/base/log.h"
#include "protocol/base/text.h"
#include "protocol/ipc/shared_memory.h"

namespace calrun::worker {
namespace {

// A copy takes at most one part in this many of its client's time.
constexpr int kPartsOfTime = 10;

// What the worker has left in the session's memory for the client to take, which then clears it.
using Untaken = std::array<uint64_t, 3>;
Untaken untaken_in(const SessionLayout& layout) {
  return {layout.host_copies.top, layout.callbacks.top, std::bit_cast<uint64_t>(layout.deferred.load())};
}

}  // namespace

// One copy. The session's thread cancels it, and others bring it on.
struct Survival::Attempt {
  explicit Attempt(const Survival& of)
      : supervisor(of.parts_.supervisor),
        link(of.api_.link),
        slot(of.api_.tenant.registry.page.slot_of(of.api_.tenant.record)) {}

  bool send(MessageKind kind, uint64_t value, int file = -1) const {
    const std::array fields = {slot, value};
    return send_surely(supervisor->get(), kind, bytes_of(fields), file);
  }

  // The slot may be another client's once this is cancelled, so nothing is sent from then on.
  bool unless_cancelled(const std::function<bool()>& tell) {
    const std::lock_guard lock(mutex);
    is_known = is_known || !is_cancelled;
    return !is_cancelled && tell();
  }

  bool reach(CopyState state) {
    return unless_cancelled([&] {
      link->layout().has_copy = true;
      return send(MessageKind::kCopyState, static_cast<uint64_t>(state));
    });
  }

  const std::shared_ptr<Descriptor> supervisor;
  const std::shared_ptr<ClientLink> link;
  const uint64_t slot;
  std::mutex mutex;
  std::atomic<bool> is_cancelled{false};
  // To the supervisor.
  bool is_known = false;
};

void Survival::cancel() {
  const std::shared_ptr<Attempt> attempt = std::exchange(attempt_, nullptr);
  if (!attempt) return;
  const std::lock_guard lock(attempt->mutex);
  attempt->is_cancelled = true;
  if (attempt->is_known) attempt->send(MessageKind::kCopyState, static_cast<uint64_t>(CopyState::kNone));
  attempt->link->layout().has_copy = false;
}

std::string Survival::obstacle(const Holdings& holdings) const {
  const auto& files = parts_.segments.kept_files();
  if (!parts_.memory || std::ranges::any_of(files, [](const auto& file) { return !file.second; }))
    return "the worker has too few descriptors (ulimit -Hn)";
  if (parts_.has_loose_descriptor() || api_.link->has_kept_replies()) return "it is in the middle of a call";
  if (api_.link->layout().has_text) return "it has yet to fetch its kernels' output";
  if (std::string its_own = api_.obstacle_to_rebuilding(); !its_own.empty()) return its_own;
  const uint64_t bytes = Saving::room_for(holdings);
  if (bytes != 0 && bytes > policy::room_on_host(api_.tenant.registry.page, api_.tenant.record, kShareOfHost))
    return "its memory does not fit into an eighth of CAL_HOST_MEMORY";
  return {};
}

Timeout Survival::start_copy() {
  using namespace std::chrono_literals;
  if (is_copying() || !api_.poller->is_idle() || api_.blocking_calls.size() != 0) return 100ms;
  if (thread_.valid()) next_copy_ = thread_.get();
  if (const Clock::time_point now = Clock::now(); now < next_copy_) return std::chrono::ceil<Timeout>(next_copy_ - now);
  attempt_ = std::make_shared<Attempt>(*this);
  const auto give_up = [pid = api_.tenant.record.pid.load()](const std::string& why) {
    log::info("process {} would not outlive its worker: {}", pid, why);
  };
  try {
    const Clock::time_point start = Clock::now();
    const Holdings holdings = api_.holdings();
    if (const std::string why = obstacle(holdings); !why.empty()) throw Error(why);
    const auto saving = std::make_shared<Saving>(holdings, copies_);
    auto files = parts_.segments.kept_files();
    files[kSessionFile] = parts_.memory;
    if (copies_.file()) files[kHostFile] = copies_.file();

    auto copy = [attempt = attempt_, saving, files, describe = api_.describe(parts_.segments),
                 position = parts_.ring.position(), &worker = api_.tenant.worker]() mutable {
      saving->run(&attempt->is_cancelled);
      Writer description;
      description.put(position);
      description.put(untaken_in(attempt->link->layout()));
      describe(description, attempt->is_cancelled);
      files[kStateFile] = std::make_shared<Descriptor>(create_sealed_file("calrun-state", description.bytes().size()));
      std::ranges::copy(description.bytes(), SharedMemory(*files[kStateFile]).bytes().begin());
      attempt->unless_cancelled([&] { return saving->mark_current(), true; });
      for (const auto& file : files) {
        if (!attempt->unless_cancelled(
                [&] { return attempt->send(MessageKind::kCopyFile, file.first, file.second->get()); }))
          return;
      }
      if (attempt->reach(CopyState::kWhole)) worker.neighbours.audit([attempt] { attempt->reach(CopyState::kSound); });
    };
    // Not std::async: the session's end must not wait for a read that is stuck behind a neighbour's kernel.
    auto ended = std::make_shared<std::promise<Clock::time_point>>();
    thread_ = ended->get_future();
    run_in_background([ended, give_up, attempt = attempt_, copy = std::function<void()>(std::move(copy)),
                       spent = Clock::now() - start, &turn = api_.tenant.worker.copying]() mutable {
      std::unique_lock lock(turn, std::defer_lock);
      while (!attempt->is_cancelled && !lock.try_lock()) std::this_thread::sleep_for(5ms);
      const Clock::time_point own_start = Clock::now();
      try {
        if (lock) copy();
      } catch (const Failure& failure) {
        give_up(text("the driver fails with error {}", failure.status));
      } catch (const std::exception& error) {
        give_up(error.what());
      }
      copy = nullptr;
      ended->set_value(Clock::now() + (kPartsOfTime - 1) * (Clock::now() - own_start + spent));
    });
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  return kForever;
}

void Survival::rebuild(CopyFiles files) {
  attempt_ = std::make_shared<Attempt>(*this);
  attempt_->is_known = true;
  // It may be needed again, so it is not to stay within the reach of kernels.
  const auto bytes = [state = files.at(kStateFile).get()] {
    std::vector<std::byte> read(static_cast<size_t>(lseek(state, 0, SEEK_END)));
    if (pread(state, read.data(), read.size(), 0) != std::ssize(read)) throw_errno("cannot read its copy");
    return read;
  }();
  if (files.contains(kHostFile)) copies_.take_over(std::move(files[kHostFile]));
  for (const auto& [segment, file] : files) {
    if (segment < kSessionFile) parts_.segments.attach(segment, file);
  }
  Reader description(bytes);
  parts_.ring.go_on_from(description.get<uint64_t>());
  SessionLayout& layout = api_.link->layout();
  if (!std::ranges::equal(untaken_in(layout), description.get<Untaken>(),
                          [](uint64_t now, uint64_t then) { return now == 0 || now == then; }))
    throw Error("memory that it shares with the worker has changed since it was copied");
  layout.is_paused = layout.has_text = layout.shares_output = false;
  try {
    const BlockingCalls::InPlace in_place;
    api_.rebuild(description, parts_.segments, copies_);
  } catch (const Failure& failure) {
    throw Error(text("the driver fails with error {}", failure.status));
  }
  attempt_->reach(CopyState::kSound);
}

}  // namespace calrun::worker
