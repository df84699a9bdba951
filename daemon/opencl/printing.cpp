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

// A user event that is set when the kernel could start and it is the client's turn. The client has no hand in that.
Owned<cl_event> gate_for(Client& client, Enqueue& call, const std::shared_ptr<Turn>& turn) {
  const Command ready = call.placeholder(true);
  cl_int status = CL_SUCCESS;
  Owned gate(driver().clCreateUserEvent(call.queue()->context, &status));
  require_success(status);
  const auto gated = client.gated_printers();
  ++*gated;
  const auto open = [gate, gated] {
    --*gated;
    driver().clSetUserEventStatus(gate.get(), CL_COMPLETE);
  };
  Watcher::Terms terms;
  terms.afterwards = [&desk = client.print_desk(), id = gated.get(), turn, open](cl_int outcome) {
    // The kernel has failed with it then, and has no use for a turn.
    if (outcome < 0) return open();
    desk.begin(id, [turn, open] {
      turn->is_granted = true;
      open();
    });
  };
  client.watcher().watch(ready, std::move(terms));
  return gate;
}

}  // namespace

void launch_in_turn(Client& client, Enqueue& call, Ticket output, const Launcher& launch) {
  const std::shared_ptr<const Queue>& queue = call.queue();
  WaitList waits = call.wait_list();
  const auto turn = std::make_shared<Turn>(client.print_desk(), client.gated_printers());
  // A kernel may take its turn at once only if it is sure to run: nothing before it waits for the client or the desk.
  const bool is_free_to_run = !client.user_events().wants_commands() && *client.gated_printers() == 0;
  turn->is_granted = is_free_to_run && client.print_desk().try_begin(client.gated_printers().get());
  Owned<cl_event> gate;
  if (!turn->is_granted) {
    gate = gate_for(client, call, turn);
    waits.push_back(gate.get());
  }
  Command kernel = client.submit(queue, true, [&](cl_event* event) {
    return launch(queue->owned.get(), static_cast<cl_uint>(waits.size()), Enqueue::pointer_to(waits), event);
  });
  Watcher::Terms terms{output};
  terms.reply = [turn] { return turn->collect(); };
  client.watcher().watch(kernel, std::move(terms));
  // Others wait for this turn to end, whenever the client would have flushed.
  driver().clFlush(queue->owned.get());
  call.finish(std::move(kernel));
}

}  // namespace calrun::worker::opencl
