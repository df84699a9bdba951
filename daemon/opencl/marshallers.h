#pragma once

// The worker's half of the forms in protocol/opencl/spec.toml. Hand-written handlers use them too.

#include "daemon/opencl/client.h"
#include "daemon/worker/decoder.h"
#include "generated/opencl/handlers.h"

namespace calrun::worker::opencl {

class Call : public Decoder<Client> {
 public:
  using Decoder::Decoder;

  template <class Handle>
  Handle get_handle() {
    return client_.get<Handle>(in_.get<ObjectId>()).handle();
  }
  template <class Handle>
  Handle get_optional_handle() {
    const auto id = in_.get<ObjectId>();
    return id ? client_.get<Handle>(id).handle() : nullptr;
  }
  template <class Handle>
  Array<Handle> get_handles() {
    const auto ids = in_.get_array<ObjectId>();
    if (ids.data() == nullptr) return {};
    Array<Handle> handles(ids.size());
    std::ranges::transform(ids, handles.get(), [&](ObjectId id) { return client_.get<Handle>(id).handle(); });
    return handles;
  }
  template <class Handle>
  Array<Handle> get_handles(size_t count) {
    Array<Handle> handles = get_handles<Handle>();
    if (!handles.is_null() && handles.count() != count) throw ProtocolError("a list of handles has the wrong length");
    return handles;
  }
  // Whatever the client sent, the driver finds a terminator.
  template <class Property>
  Array<Property> get_properties() {
    const auto sent = in_.get_array<Property>();
    if (sent.data() == nullptr) return {};
    Array<Property> properties(sent.size() + 2);
    std::ranges::copy(sent, properties.get());
    return properties;
  }
  // Outputs start as the caller's bytes, so those that the driver leaves alone stay as they were.
  template <class Element>
  void put_output(Array<Element>& output) {
    put_inout(output);
  }
};

// Answers with the whole value. The shim fits it to the caller's room, and may cache it.
class Query : public Call {
 public:
  using Call::Call;

  template <class Function>
  cl_int run(const Function& function) {
    request_.out.put_array(info_array<std::byte>(function));
    return CL_SUCCESS;
  }
};

class Create : public Call {
 public:
  Create(Client& client, Request& request) : Call(client, request), id_(in_.get<ObjectId>()) {}

  template <class Function>
  cl_int run(const Function& function) {
    return client_.create(id_, request_, [&] {
      cl_int status = CL_SUCCESS;
      Owned object(function(&status));
      if (status == CL_SUCCESS) client_.bind(id_, std::move(object));
      return status;
    });
  }

 private:
  ObjectId id_;
};

using WaitList = std::vector<cl_event>;

// If a posted command fails, its event's id stays unbound. To the worker, an unknown event is a failed one.
class Enqueue : public Call {
 public:
  // Throws no Failure, so that a handler can read the tokens that it must signal first.
  Enqueue(Client& client, Request& request)
      : Call(client, request), header_(in_.get<EnqueueHeader>()), wait_ids_(in_.get_array<ObjectId>()) {}

  const std::shared_ptr<const Queue>& queue() const { return client_.get<cl_command_queue>(header_.queue).queue; }
  WaitList wait_list() const;
  ObjectId event_id() const { return header_.event; }

  template <class Function>
  cl_int run(const Function& function) {
    const std::shared_ptr<const Queue>& target = queue();
    const WaitList waits = wait_list();
    finish(client_.submit(target, static_cast<bool>(header_.event), [&](cl_event* event) {
      return function(target->owned.get(), static_cast<cl_uint>(waits.size()), pointer_to(waits), event);
    }));
    return CL_SUCCESS;
  }

  // A command that does nothing, and completes when a real one with this wait list could start.
  Command placeholder(bool wants_event);
  // Gives the client's event to this command.
  void finish(Command command) {
    if (header_.event) client_.bind(header_.event, std::move(command));
  }

  static const cl_event* pointer_to(const WaitList& waits) { return waits.empty() ? nullptr : waits.data(); }

 private:
  EnqueueHeader header_;
  std::span<const ObjectId> wait_ids_;
};

}  // namespace calrun::worker::opencl
