#pragma once

// The worker's half of each form of generated call. shim/cuda/forms.h has the other.

#include "daemon/cuda/translation.h"
#include "generated/cuda/handlers.h"

namespace calrun::worker::cuda {

// An array parameter, in the worker's own memory.
template <class Type>
struct Array {
  operator Raw<Type>*() { return is_null ? nullptr : elements.data(); }

  // With one to spare, so that an empty array is not null.
  std::vector<Raw<Type>> elements;
  size_t count = 0;
  bool is_null = true;
};

// Carries arguments as they are, for a served function.
class Served {
 public:
  Served(Client& client, Request& request) : client_(client), request_(request) {}

  template <class Type>
  Raw<Type> get_value() {
    return request_.in.get<Raw<Type>>();
  }
  template <class Pointee>
  Pointee* get_address() {
    return request_.in.get<Pointee*>();
  }
  template <class Letter>
  const Letter* get_string() {
    return request_.in.get_string();
  }
  template <class Type>
  Array<Type> get_array(size_t count) {
    const auto* given = reinterpret_cast<const std::byte*>(request_.in.get_array<Raw<Type>>(count));
    Array<Type> array = make_array<Type>(given != nullptr, count);
    if (given != nullptr) std::memcpy(array.elements.data(), given, count * sizeof(Raw<Type>));
    return array;
  }
  template <class Type>
  Array<Type> get_inout(size_t count) {
    return get_array<Type>(count);
  }
  template <class Type>
  Array<Type> get_output(size_t count) {
    return make_array<Type>(request_.in.get<uint8_t>() != 0, count);
  }

  template <class Function>
  CUresult run(const Function& function) {
    return status_ = function();
  }

  // The client's memory stays as it is if the call failed.
  template <class Type>
  void put_output(Array<Type>& array) {
    request_.out.put_array(array.elements.data(), status_ == CUDA_SUCCESS ? array.count : 0);
  }
  template <class Type>
  void put_inout(Array<Type>& array) {
    request_.out.put_array(array.elements.data(), array.count);
  }

 protected:
  Client& client_;
  Request& request_;
  CUresult status_ = CUDA_SUCCESS;

 private:
  template <class Type>
  static Array<Type> make_array(bool is_given, size_t count) {
    if (!is_given) return {};
    require(count <= kMostElements);
    return {std::vector<Raw<Type>>(count + 1), count, false};
  }
};

// Translates for the driver. A handle that comes back is borrowed from the first that went in.
class Call : public Served {
 public:
  using Served::Served;

  template <class Type>
  Raw<Type> get_value() {
    const Raw<Type> value = Served::get_value<Type>();
    if constexpr (IsHandle<Type>) {
      if (parent_ == Ledger::Key()) parent_ = Ledger::key_of<Type>(value);
    }
    return for_driver<Type>(client_, value);
  }
  template <class Type>
  Array<Type> get_array(size_t count) {
    Array<Type> array = Served::get_array<Type>(count);
    for (size_t i = 0; i < array.count; ++i) to_driver<Type>(client_, array.elements[i]);
    return array;
  }

  template <class Type>
  void put_output(Array<Type>& array) {
    for (size_t i = 0; i < array.count && status_ == CUDA_SUCCESS; ++i) {
      if constexpr (std::is_same_v<Type, Ordinal>) {
        array.elements[i] = client_.ordinal_of(array.elements[i]);
        require(array.elements[i] != CU_DEVICE_INVALID, CUDA_ERROR_INVALID_DEVICE);
      } else if constexpr (IsHandle<Type> && !std::is_same_v<Type, CUevent>) {
        client_.ledger.borrow(Ledger::key_of<Type>(array.elements[i]), parent_);
      }
    }
    Served::put_output(array);
  }

 private:
  Ledger::Key parent_;
};

// The handle that comes back is the client's own.
class Create : public Call {
 public:
  using Call::Call;

  template <class Type>
  Array<Type> get_array(size_t count) {
    Array<Type> array = Call::get_array<Type>(count);
    [[maybe_unused]] const Raw<Type>* first = array;
    if constexpr (std::is_same_v<Type, CUDA_ARRAY3D_DESCRIPTOR>) {
      if (first != nullptr) bytes_ = bytes_of_array(*first, has_levels_);
    } else if constexpr (std::is_same_v<Type, CUDA_ARRAY_DESCRIPTOR>) {
      if (first != nullptr) bytes_ = bytes_of_array(*first);
    }
    return array;
  }
  template <class Type>
  Array<Type> get_output(size_t count) {
    has_levels_ = std::is_same_v<Type, CUmipmappedArray>;
    return Call::get_output<Type>(count);
  }

  template <class Function>
  CUresult run(const Function& function) {
    if (bytes_ != 0) charge_ = client_.charge(client_.context().device, bytes_);
    return status_ = client_.with_all_memory(function);
  }
  template <class Kind>
  void put_output(Array<Kind>& made) {
    if (status_ == CUDA_SUCCESS && made.count == 1) own<Kind>(client_, made.elements.front(), charge_);
    Served::put_output(made);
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
      return client_.enqueue_on(Served::get_value<CUstream>()).real;
    } else {
      return Call::get_value<Type>();
    }
  }
};

}  // namespace calrun::worker::cuda
