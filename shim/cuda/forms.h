#pragma once

// The shim's half of each form of generated call, and the helpers that protocol/spec/cuda.toml names.
// daemon/cuda/forms.h has the other half.

#include "generated/cuda/entries.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/contexts.h"

namespace calrun::shim::cuda {

enum Trait {
  kPlain,
  kChangesVerdicts,  // Calls that have succeeded may fail after it.
  kFreesMemory,      // So may calls that name memory.
  kUnsafeInCapture,  // The capture modes forbid it.
  kReportsDeferred,  // It may tell that work is complete, so it tells of a posted command that failed.
  kAlwaysWaits,
};

// A round trip.
class Call {
 public:
  explicit Call(Op op, Trait trait = kPlain) : client_(Client::get()), command_(op), trait_(trait) {}

  template <class Type>
  void put_value(Raw<Type> value) {
    if constexpr (std::is_same_v<Type, CUstream>) value = Thread::get().resolve(value);
    put(command_, value);
  }
  template <class Pointee>
  void put_address(const void* address) {
    put(command_, address);
  }
  template <class Letter>
  void put_string(const Letter* string) {
    command_.put_string(string);
  }
  template <class Type>
  void put_array(const void* elements, size_t count) {
    require(elements == nullptr || count <= kMostElements);
    command_.put_array(static_cast<const Raw<Type>*>(elements), count);
  }
  template <class Type>
  void put_inout(const void* elements, size_t count) {
    put_array<Type>(elements, count);
  }
  template <class Type>
  void put_output(const void* target, size_t /*count*/) {
    command_.put(static_cast<uint8_t>(target != nullptr));
  }

  void send();
  void get_output(void* target);
  CUresult result() const { return static_cast<CUresult>(reply_.status); }

 protected:
  Client& client_;
  Command command_;
  Trait trait_;
  Reply reply_;
};

using Create = Call;

// Posted, if the same call has succeeded before and nothing that it names has been freed since.
class Enqueue : public Call {
 public:
  using Call::Call;

  template <class Type>
  void put_value(Raw<Type> value) {
    Call::put_value<Type>(value);
    if constexpr (IsHandle<Type>) shape_.add(client_.epochs.of(number_of(value)));
    if constexpr (std::is_same_v<Type, Address>) shape_.add(client_.epochs.memory);
  }

  void send() {
    if (trait_ == kAlwaysWaits) return Call::send();
    reply_.status = client_.submit(command_, shape_.add(command_.bytes()));
  }

 private:
  Shape shape_;
};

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
bool is_host_memory(CUdeviceptr address);

template <auto Set, class... Rest>
CUresult set_on_default_stream(CUdeviceptr target, Rest... rest) {
  check(Set(target, rest..., nullptr));
  return finish_synchronous(is_host_memory(target));
}

}  // namespace calrun::shim::cuda
