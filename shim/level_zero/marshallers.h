#pragma once

// The shim's half of each form of generated call. daemon/level_zero/marshallers.h has the other.

#include "generated/level_zero/entries.h"
#include "shim/core/encoder.h"
#include "shim/level_zero/call_key.h"
#include "shim/level_zero/chains.h"
#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {

// A round trip.
class Call : public Encoder<Client> {
 public:
  using Encoder::Encoder;

  template <class Type>
  [[gnu::always_inline]] void put_array(const void* elements, size_t count) {
    put_elements<Type>(command_, elements, count, false);
  }
  template <class Type>
  void put_inout(const void* elements, size_t count) {
    outputs_.push_back(put_elements<Type>(command_, elements, count, true));
  }

  void send() { exchange(); }
  // In the order in which they were put.
  void get_output(void* /*target*/) {
    if (!reply_.payload.empty()) outputs_[received_++].receive(reply_.payload);
  }
  ze_result_t result() const { return static_cast<ze_result_t>(reply_.status); }

 private:
  std::vector<SentArray> outputs_;
  size_t received_ = 0;
};

// The handle that comes back gets an Object.
class Create : public Call {
 public:
  using Call::Call;

  template <class Handle>
  void get_output(Handle* made) {
    if (made != nullptr) *made = nullptr;
    Call::get_output(made);
    if (made != nullptr && *made != nullptr) client_.objects.add(*made);
  }
};

// Its last parameter is the handle to destroy.
class Destroy : public Call {
 public:
  using Call::Call;

  template <class Handle>
  void put_value(Handle handle) {
    Call::put_value(handle);
    handle_ = handle;
  }
  void send();

 private:
  const void* handle_ = nullptr;
};

// Posted, if a call of its key has succeeded. On a synchronous list it then waits.
class Post : public Call {
 public:
  using Call::Call;

  template <class Type>
  [[gnu::always_inline]] void put_value(const Type& value) {
    Call::put_value(value);
    key_.add(value);
    if constexpr (std::is_same_v<Type, ze_event_handle_t>) changed_event_ = value;
  }
  template <class Pointee>
  void put_address(const void* address) {
    Call::put_address<Pointee>(address);
    key_.add(address);
  }
  template <class Type>
  [[gnu::always_inline]] void put_array(const void* elements, size_t count) {
    Call::put_array<Type>(elements, count);
    key_.add(elements != nullptr);
    // A fill's pattern is only data.
    if constexpr (!std::is_same_v<Type, std::byte>) {
      for (const Type& element : std::span(static_cast<const Type*>(elements), elements != nullptr ? count : 0))
        key_.add(element);
    }
  }

  void send();

 private:
  CallKey key_{client_};
  // The one that it signals or resets.
  ze_event_handle_t changed_event_ = nullptr;
};

using Launch = Post;

}  // namespace calrun::shim::level_zero
