#pragma once

// The worker's half of the forms in spec/opencl.toml. Hand-written handlers use them too.

#include "daemon/opencl/client.h"
#include "generated/opencl/handlers.h"

namespace calrun::worker::opencl {

// An array that belongs to the handler, and passes for a pointer that is null if the client's was.
template <class Element>
struct Array {
  std::vector<Element> elements;
  bool is_null = true;

  // An empty vector may have no address.
  Element* get() { return is_null ? nullptr : elements.empty() ? &spare : elements.data(); }
  operator Element*() { return get(); }
  cl_uint count() const { return static_cast<cl_uint>(elements.size()); }

  Element spare{};
};

class Call {
 public:
  Call(Client& client, Request& request) : client_(client), request_(request), in_(request.in) {}

  template <class Value>
  Value get_value() {
    return in_.get<Value>();
  }
  template <class Handle>
  Handle get_handle() {
    return client_.get<Handle>(in_.get<Name>()).handle();
  }
  template <class Handle>
  Handle get_optional_handle() {
    const auto name = in_.get<Name>();
    return name ? client_.get<Handle>(name).handle() : nullptr;
  }
  template <class Handle>
  Array<Handle> get_handles() {
    const auto names = in_.get_array<Name>();
    Array<Handle> handles{{}, names.data() == nullptr};
    for (const Name name : names) handles.elements.push_back(client_.get<Handle>(name).handle());
    return handles;
  }
  template <class Handle>
  Array<Handle> get_handles(size_t count) {
    Array<Handle> handles = get_handles<Handle>();
    if (!handles.is_null && handles.count() != count) throw ProtocolError("a list of handles has the wrong length");
    return handles;
  }
  template <class Element>
  const Element* get_array(size_t count) {
    return in_.get_array<Element>(count);
  }
  template <class Pointee>
  Pointee* get_address() {
    return reinterpret_cast<Pointee*>(in_.get<uintptr_t>());
  }
  template <class Letter = char>
  const Letter* get_string() {
    return in_.get_string();
  }
  // Whatever the client sent, the driver finds a terminator.
  template <class Property>
  Array<Property> get_properties() {
    const auto sent = in_.get_array<Property>();
    Array<Property> properties{{sent.begin(), sent.end()}, sent.data() == nullptr};
    properties.elements.resize(sent.size() + 3);
    return properties;
  }
  // Outputs start as the caller's bytes, so those that the driver leaves alone stay as they were.
  template <class Element>
  Array<Element> get_output(size_t count) {
    const auto* before = in_.get_array<Element>(count);
    return before == nullptr ? Array<Element>() : Array<Element>{{before, before + count}, false};
  }
  template <class Element>
  void put_output(const Array<Element>& output) {
    request_.out.put_array(output.elements);
  }

  template <class Function>
  cl_int run(const Function& function) {
    return function();
  }

 protected:
  Client& client_;
  Request& request_;
  Reader& in_;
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
  Create(Client& client, Request& request) : Call(client, request), name_(in_.get<Name>()) {}

  template <class Function>
  cl_int run(const Function& function) {
    cl_int status = CL_SUCCESS;
    Owned object(function(&status));
    if (status == CL_SUCCESS) client_.bind(name_, std::move(object));
    return status;
  }

 private:
  Name name_;
};

using WaitList = std::vector<cl_event>;

// If a posted command fails, its event's name stays unbound. To the worker, an unknown event is a failed one.
class Enqueue : public Call {
 public:
  // Throws no Failure, so that a handler can read the tickets that it owes first.
  Enqueue(Client& client, Request& request)
      : Call(client, request), header_(in_.get<EnqueueHeader>()), wait_names_(in_.get_array<Name>()) {}

  const std::shared_ptr<const Queue>& queue() const { return client_.get<cl_command_queue>(header_.queue).queue; }
  WaitList wait_list() const;
  Name event_name() const { return header_.event; }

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
  std::span<const Name> wait_names_;
};

}  // namespace calrun::worker::opencl
