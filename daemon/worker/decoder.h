#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "daemon/worker/request.h"
#include "protocol/base/limits.h"
#include "protocol/ipc/fields.h"

namespace calrun::worker {

// An array parameter in the worker's own memory. It passes for a pointer, which is null if the client's was.
template <class Type>
class Array {
 public:
  using Element = Raw<Type>;

  Array() = default;
  // With one to spare, so that an empty array is not null.
  explicit Array(size_t count) : elements_(count + 1) {}
  // What is only an output comes without its bytes.
  Array(Reader& in, size_t count) {
    const Bytes given = in.get_array();
    if (given.data() == nullptr) return;
    if (count > limits::kMessageBytes / sizeof(Element) || (!given.empty() && given.size() != count * sizeof(Element)))
      throw ProtocolError("an array has the wrong length");
    elements_.resize(count + 1);
    std::memcpy(elements_.data(), given.data(), given.size());
  }

  bool is_null() const { return elements_.empty(); }
  uint32_t count() const { return static_cast<uint32_t>(is_null() ? 0 : elements_.size() - 1); }
  Element* get() { return is_null() ? nullptr : elements_.data(); }
  operator Element*() { return get(); }
  std::span<Element> values() { return {elements_.data(), count()}; }

 private:
  std::vector<Element> elements_;
};

// Turns a command's bytes into arguments, and results into its answer. shim/core/encoder.h is the other half.
//
// An API's marshallers derive from it, and check handles and addresses as they read them. Reading changes nothing:
// whatever a command schedules, enqueues or records, it does from run() on.
template <class Client>
class Decoder {
 public:
  Decoder(Client& client, Request& request) : client_(client), request_(request), in_(request.in) {}

  template <class Type>
  Raw<Type> get_value() {
    return in_.get<Raw<Type>>();
  }
  template <class Pointee>
  Pointee* get_address() {
    return in_.get<Pointee*>();
  }
  template <class Letter = char>
  const Letter* get_string() {
    return in_.get_string();
  }
  // It points into the request.
  template <class Type>
  const Raw<Type>* get_array(size_t count) {
    return in_.get_array<Raw<Type>>(count);
  }
  template <class Type>
  Array<Type> get_inout(size_t count) {
    return {in_, count};
  }
  template <class Type>
  Array<Type> get_output(size_t count) {
    return {in_, count};
  }

  template <class Function>
  int32_t run(const Function& function) {
    return status_ = function();
  }

  template <class Type>
  void put_inout(Array<Type>& array) {
    request_.out.put_array(array.values());
  }
  // The client's memory stays as it is if the call has failed.
  template <class Type>
  void put_output(Array<Type>& array) {
    request_.out.put_array(array.values().first(status_ == 0 ? array.count() : 0));
  }

 protected:
  Client& client_;
  Request& request_;
  Reader& in_;
  int32_t status_ = 0;
};

}  // namespace calrun::worker
