#include "daemon/opencl/printing.h"

namespace calrun::worker::opencl {
namespace {

// One kernel's turn. It ends when the kernel has finished and the turn has been granted, in whichever order.
class Turn {
 public:
  Turn(PrintDesk& desk, std::shared_ptr<void> client) : desk_(desk), client_(std::move(client)) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (is_granted) desk_.end(client_.get());
  }

  std::vector<std::byte> collect() { return is_granted ? desk_.collect(client_.get()) : std::vector<std::byte>(); }

  std::atomic<bool> is_granted{false};

 private:
  PrintDesk& desk_;
  std::shared_ptr<void> client_;
};

// Holds the command until the kernel could start and it is the client's turn. It then runs again, and has that turn.
void await_turn(Client& client, Enqueue& call, const std::shared_ptr<Turn>& turn, bool may_be_blocked) {
  const std::optional<Command> ready = may_be_blocked ? std::optional(call.placeholder(true)) : std::nullopt;
  const uint64_t held = client.held().suspend(HeldCommands::Reply::kLater, turn);
  const auto gated = client.gated_printers();
  ++*gated;
  const auto resume = [&client, watcher = client.watcher().weak_from_this(), gated, held](cl_int outcome) {
    --*gated;
    if (const auto alive = watcher.lock())
      alive->run_on_session([&client, held, outcome] { client.held().resume(held, outcome); });
  };
  const auto queue_at_desk = [&desk = client.print_desk(), id = gated.get(), link = client.shared_link(), turn,
                              resume](cl_int outcome) {
    if (outcome < 0) return resume(outcome);
    ++link->layout().kernels_awaiting_turn;
    desk.begin(id, [turn, resume, link] {
      --link->layout().kernels_awaiting_turn;
      turn->is_granted = true;
      resume(CL_SUCCESS);
    });
  };
  if (!ready) return queue_at_desk(CL_SUCCESS);
  Watcher::Terms terms;
  terms.afterwards = queue_at_desk;
  client.watcher().watch(*ready, std::move(terms));
  client.flusher().flush(*ready);
}

}  // namespace

void launch_in_turn(Client& client, Enqueue& call, Ticket output, const Launcher& launch) {
  const std::shared_ptr<const Queue>& queue = call.queue();
  const WaitList waits = call.wait_list();
  auto turn = std::static_pointer_cast<Turn>(client.held().kept());
  if (!turn) {
    turn = std::make_shared<Turn>(client.print_desk(), client.gated_printers());
    // A kernel may take its turn only once it is sure to run.
    const bool may_be_blocked = client.user_events().may_block(*queue);
    turn->is_granted = !may_be_blocked && client.print_desk().try_begin(client.gated_printers().get());
    if (!turn->is_granted) return await_turn(client, call, turn, may_be_blocked);
  }
  Command kernel = client.submit(queue, true, [&](cl_event* event) {
    return launch(queue->owned.get(), static_cast<cl_uint>(waits.size()), Enqueue::pointer_to(waits), event);
  });
  Watcher::Terms terms{output};
  terms.reply = [turn] { return turn->collect(); };
  client.watcher().watch(kernel, std::move(terms));
  // Others wait for this turn to end, whenever the client would have flushed.
  client.flusher().flush(kernel);
  call.finish(std::move(kernel));
}

}  // namespace calrun::worker::opencl
