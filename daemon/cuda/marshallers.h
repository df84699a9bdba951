#pragma once

// The worker's half of each form of generated call. shim/cuda/marshallers.h has the other.

#include "daemon/cuda/translation.h"
#include "daemon/worker/decoder.h"
#include "generated/cuda/handlers.h"

namespace calrun::worker::cuda {

// Carries arguments as they are, for a custom handler.
using Custom = Decoder<Client>;

// Translates for the driver. A handle that comes back is borrowed from the first that went in.
class Call : public Custom {
 public:
  using Custom::Custom;

  template <class Type>
  Raw<Type> get_value() {
    const Raw<Type> value = Custom::get_value<Type>();
    if constexpr (IsHandle<Type>) {
      if (parent_ == ObjectKey()) parent_ = key_of<Type>(value);
    }
    return for_driver<Type>(client_, value);
  }
  template <class Type>
  Array<Type> get_array(size_t count) {
    Array<Type> array(in_, count);
    for (Raw<Type>& element : array.values()) to_driver<Type>(client_, element);
    return array;
  }

  template <class Function>
  int32_t run(const Function& function) {
    return status_ = client_.with_all_memory(function);
  }

  template <class Type>
  void put_output(Array<Type>& array) {
    for ([[maybe_unused]] Raw<Type>& element : array.values().first(status_ == CUDA_SUCCESS ? array.count() : 0)) {
      if constexpr (std::is_same_v<Type, Ordinal>) {
        element = client_.ordinal_of(element);
        require(element != CU_DEVICE_INVALID, CUDA_ERROR_INVALID_DEVICE);

      } else if constexpr (IsHandle<Type> && !std::is_same_v<Type, CUevent>) {
        client_.objects.borrow(key_of<Type>(element), parent_);
      }
    }
    Custom::put_output(array);
  }

 private:
  ObjectKey parent_;
};

// The handle that comes back is the client's own.
class Create : public Call {
 public:
  using Call::Call;

  template <class Type>
  Array<Type> get_array(size_t count) {
    Array<Type> array = Call::get_array<Type>(count);
    for ([[maybe_unused]] const Raw<Type>& description : array.values()) {
      if constexpr (std::is_same_v<Type, CUDA_ARRAY3D_DESCRIPTOR>) bytes_ = bytes_of_array(description, has_levels_);
      if constexpr (std::is_same_v<Type, CUDA_ARRAY_DESCRIPTOR>) bytes_ = bytes_of_array(description);
    }
    return array;
  }
  template <class Type>
  Array<Type> get_output(size_t count) {
    has_levels_ = std::is_same_v<Type, CUmipmappedArray>;
    return Call::get_output<Type>(count);
  }

  template <class Function>
  int32_t run(const Function& function) {
    if (bytes_ != 0) charge_ = client_.charge(client_.context().device, bytes_);
    return Call::run(function);
  }

  template <class Kind>
  void put_output(Array<Kind>& made) {
    if (status_ == CUDA_SUCCESS && made.count() == 1) own<Kind>(client_, *made.get()).charge = charge_;
    Custom::put_output(made);
  }

 private:
  // Of an array. Its handle comes before its description.
  size_t bytes_ = 0;
  bool has_levels_ = false;
  Tenant::Charge charge_;
};

// Its stream gets one more command.
class Enqueue : public Call {
 public:
  using Call::Call;

  template <class Type>
  Raw<Type> get_value() {
    if constexpr (std::is_same_v<Type, CUstream>) {
      return (stream_ = client_.stream(in_.get<CUstream>()))->real;
    } else {
      return Call::get_value<Type>();
    }
  }

  template <class Function>
  int32_t run(const Function& function) {
    client_.enqueue_on(stream_);
    return Call::run(function);
  }

 private:
  std::shared_ptr<Stream> stream_;
};

using Post = Call;

}  // namespace calrun::worker::cuda
