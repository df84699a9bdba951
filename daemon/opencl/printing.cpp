#include "daemon/opencl/printing.h"

namespace calrun::worker::opencl {
namespace {

// Holds the command until the kernel could start and has a lease. It then runs again.
void await_lease(Client& client, Enqueue& call, bool may_be_blocked) {
  const std::optional<Command> ready = may_be_blocked ? std::optional(call.placeholder(true)) : std::nullopt;
  const auto lease = std::make_shared<OutputRouter::Lease>();
  const uint64_t held = client.held().suspend(HeldCommands::Reply::kLater, lease);
  const auto ask = [&client, held, lease = std::weak_ptr(lease)](cl_int status) {
    if (status < 0) return client.poller->add_task([&client, held, status] { client.held().resume(held, status); });
    ++client.link->layout().awaited_leases;
    // Any thread may grant it, also when the client has gone.
    client.tenant.worker.output_router.ask_for_lease(
        client.link,
        [&client, poller = std::weak_ptr(client.poller), link = client.link, held, lease](OutputRouter::Lease granted) {
          --link->layout().awaited_leases;
          const auto alive = poller.lock();
          if (!alive) return;
          alive->add_task([&client, held, lease, granted = std::move(granted)] {
            if (const auto kept = lease.lock()) *kept = granted;
            client.held().resume(held, CL_SUCCESS);
          });
        });
  };
  if (!ready) return ask(CL_SUCCESS);
  client.watcher().watch(*ready, {.action = ask});
  client.flusher().flush(*ready);
}

}  // namespace

void launch_with_lease(Client& client, Enqueue& call, Token output, const Launcher& launch) {
  const std::shared_ptr<const Queue>& queue = call.queue();
  const WaitList waits = call.wait_list();
  OutputRouter::Lease lease;
  if (const auto kept = std::static_pointer_cast<OutputRouter::Lease>(client.held().kept())) {
    lease = std::move(*kept);
  } else {
    // A kernel may take a lease only once it is sure to run.
    const bool may_be_blocked = client.user_events().may_block(*queue);
    if (!may_be_blocked) lease = client.tenant.worker.output_router.try_lease(client.link);
    if (!lease) return await_lease(client, call, may_be_blocked);
  }
  Command kernel = client.submit(queue, true, [&](cl_event* event) {
    return launch(queue->owned.get(), static_cast<cl_uint>(waits.size()), Enqueue::pointer_to(waits), event);
  });
  auto end_lease = [link = client.link, output, lease = std::move(lease)](cl_int status) mutable {
    lease = nullptr;
    // No thread is woken to find that there is no text.
    link->signal(link->layout().has_text ? output : Token{output.word, Queueing::kHostCopy}, status);
  };
  client.watcher().watch(kernel, {.action = std::move(end_lease)});
  // Others wait for the lease, whenever the client would have flushed.
  client.flusher().flush(kernel);
  call.finish(std::move(kernel));
}

}  // namespace calrun::worker::opencl
