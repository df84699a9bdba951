#pragma once

// The shim's half of each form of generated call, and the helpers that protocol/cuda/spec.toml names.
// daemon/cuda/marshallers.h has the other half.

#include "generated/cuda/entries.h"
#include "shim/core/encoder.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/contexts.h"

namespace calrun::shim::cuda {

enum class Effect {
  kNone,
  kChangesStatuses,  // Calls that have succeeded may fail after it.
  kFreesMemory,      // So may calls that name memory.
  kUnsafeInCapture,  // The capture modes forbid it.
  kReportsDeferred,  // It may tell that work is complete, so it tells of a posted command that failed.
  kAsksAboutCode,    // Its answer changes only with the epochs.
  kRecordsEvents,
  kAlwaysWaits,
};

// A round trip.
class Call : public Encoder<Client> {
 public:
  explicit Call(Op op, Effect effect = Effect::kNone) : Encoder(op), effect_(effect) {}

  template <class Type>
  void put_value(Raw<Type> value) {
    if constexpr (std::is_same_v<Type, CUstream>) value = Thread::get().resolve(value);
    put(command_, value);
  }
  template <class Type>
  void put_array(const void* elements, size_t count) {
    require(elements == nullptr || count <= kMostElements);
    Encoder::put_array<Type>(elements, count);
  }
  template <class Type>
  void put_output(const void* target, size_t count) {
    require(target == nullptr || count <= kMostElements);
    Encoder::put_output<Type>(target, count);
  }

  void send();
  CUresult result() const { return static_cast<CUresult>(reply_.status); }

 protected:
  Effect effect_;
};

using Create = Call;

// Posted, if the same call has succeeded before and nothing that it names has been freed since.
class Enqueue : public Call {
 public:
  using Call::Call;

  template <class Type>
  void put_value(Raw<Type> value) {
    Call::put_value<Type>(value);
    if constexpr (IsHandle<Type>) key_.add(client_.epochs.of(number_of(value)));
    if constexpr (std::is_same_v<Type, Address>) key_.add(client_.epochs.memory);
  }

  void send() {
    if (effect_ == Effect::kAlwaysWaits) return Call::send();
    reply_.status = client_.submit(command_, key_.add(command_.bytes()));
  }

  void send_by_rule(std::optional<ValidationKey> key) {
    if (!key) return send();
    reply_.status = client_.submit(command_, *key);
  }

 private:
  ValidationKey key_;
};

// Likewise, for a call that goes into no stream.
using Post = Enqueue;

// The part of a rule's key that stands for its stream.
ValidationKey key_of_stream(CUstream stream);

template <class Kind>
CUresult destroy_as(Raw<Kind> handle) {
  Client& client = Client::get();
  ++client.epochs.of(number_of(handle));
  client.call(Op::kDestroy, kKindOf<Kind>, handle);
  if constexpr (std::is_same_v<Kind, CUstream>) forget_capture_of(handle);
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult destroy(Handle handle) {
  return destroy_as<Handle>(handle);
}

template <class Handle>
CUresult destroy_when_idle(Handle handle) {
  await_idle();
  ++Client::get().epochs.memory;
  return destroy(handle);
}

// After a call without Async in its name has been queued: waits if the API says that it does.
CUresult finish_synchronous(bool touches_host_memory);
}  // namespace calrun::shim::cuda
