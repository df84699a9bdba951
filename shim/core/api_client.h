#pragma once

#include <optional>

#include "protocol/ipc/fields.h"
#include "shim/core/connection.h"
#include "shim/core/per_process.h"

namespace calrun::shim {

// A command being written.
template <class Op>
class BasicCommand : public Writer {
 public:
  template <class... Fields>
  explicit BasicCommand(Op its_op, const Fields&... fields) : op(its_op) {
    calrun::put(*this, fields...);
  }

  const Op op;
};

// This process's link to its worker for one API. The API's client, `Self`, derives from it, and may have an exchange()
// of its own. Any thread may use it.
template <class Self, class ItsCommand>
class ApiClient {
 public:
  using Command = ItsCommand;
  using Op = std::remove_const_t<decltype(Command::op)>;

  // Connects on first use. Throws Disconnected.
  [[gnu::always_inline]] static Self& connected() { return per_process<Self>(); }
  [[gnu::always_inline]] static Self* if_connected() { return PerProcess<Self>::find(); }

  explicit ApiClient(const BuiltApi& api) : connection(Connection::get(api)) {}

  // A round trip that leaves the status to the caller.
  Reply exchange(const Command& command) { return connection.call(static_cast<uint16_t>(command.op), command.bytes()); }
  // One that throws the call's failure.
  template <class... Fields>
  Reply call(Op op, const Fields&... fields) {
    Reply reply = self().exchange(Command(op, fields...));
    if (reply.status != 0) throw Failure(reply.status);
    return reply;
  }
  // No round trip.
  template <class... Fields>
  void post(Op op, const Fields&... fields) {
    const Command command(op, fields...);
    connection.post(static_cast<uint16_t>(op), command.bytes());
  }
  // Posts the command if one of this key has succeeded, and else waits for the driver's status. The key has the op.
  [[gnu::always_inline]] int32_t post_if_validated(const Command& command, ValidationKey key) {
    return connection.submit(static_cast<uint16_t>(command.op), command.bytes(), key,
                             [&] { return self().exchange(command); });
  }

  Connection& connection;

 private:
  Self& self() { return static_cast<Self&>(*this); }
};

}  // namespace calrun::shim
