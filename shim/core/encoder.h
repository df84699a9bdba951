#pragma once

#include "shim/core/api_client.h"

namespace calrun::shim {

// Turns a call's arguments into a command, and its answer into results. daemon/worker/decoder.h is the other half.
// An API's marshallers derive from it.
template <class Client>
class Encoder {
 public:
  explicit Encoder(typename Client::Op op) : client_(Client::get()), command_(op) {}

  Client& client() { return client_; }
  const typename Client::Command& command() const { return command_; }
  Writer& out() { return command_; }
  Reader& reply() { return reply_.payload; }

  template <class Type>
  [[gnu::always_inline]] void put_value(const Type& value) {
    put(command_, value);
  }
  template <class Pointee>
  void put_address(const void* address) {
    put(command_, address);
  }
  template <class Letter = char>
  void put_string(const Letter* string) {
    command_.put_string(string);
  }
  template <class Type>
  void put_array(const void* elements, size_t count) {
    command_.put_array(static_cast<const Raw<Type>*>(elements), count);
  }
  template <class Type>
  void put_inout(const void* elements, size_t count) {
    put_array<Type>(elements, count);
  }
  // Only whether it is null.
  template <class Type>
  void put_output(const void* target, size_t /*count*/) {
    put_array<Type>(target, 0);
  }

  // A round trip. Returns the status.
  int32_t exchange() {
    reply_ = client_.exchange(command_);
    return reply_.status;
  }

  // In the order in which they were put. A call that has failed may have none.
  void get_output(void* target) {
    if (reply().empty()) return;
    const Bytes value = reply().get_array();
    std::copy(value.begin(), value.end(), static_cast<std::byte*>(target));
  }

 protected:
  Client& client_;
  typename Client::Command command_;
  Reply reply_;
};

}  // namespace calrun::shim
