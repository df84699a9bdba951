#pragma once

#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {

// A digest of the arguments, but for which events and addresses they are: the shim checks those itself.
//
// It sees all the memory that a command names, so it also sends shared allocations to the device, or leaves that to the
// execution of a regular list. The list or queue must come first.
class CallKey {
 public:
  explicit CallKey(Client& client) : client_(client) {}

  template <class Type>
  [[gnu::always_inline]] void add(const Type& value) {
    if constexpr (IsHandle<Type>) {
      if (value == nullptr || std::is_same_v<Type, ze_device_handle_t>) return add(number_of(value));
      add_object(value);
    } else if constexpr (std::is_pointer_v<Type>) {
      add_address(value);
    } else if constexpr (std::is_integral_v<Type>) {
      if (key_) key_->add(static_cast<uint64_t>(value));
    } else if (key_) {
      key_->add(bytes_of(value));
    }
  }
  // Nothing if only the driver can tell.
  const std::optional<ValidationKey>& get() const { return key_; }

  bool is_for_regular_list() const { return target_ != nullptr && !target_->is_queue && !target_->is_immediate; }

  // The synchronous immediate list that was named, if any.
  const void* synchronous_list = nullptr;

 private:
  template <IsHandle Handle>
  void add_object(Handle handle) {
    constexpr bool kIsList = std::is_same_v<Handle, ze_command_list_handle_t>;
    Object* object = client_.objects.find(handle);
    if (object == nullptr) return key_.reset();
    add(std::is_same_v<Handle, ze_event_handle_t> ? 1 : object->serial << 1 | (object->is_closed ? 1 : 0));
    if (object->is_immediate && object->is_synchronous) synchronous_list = handle;
    if (target_ == nullptr) {
      if (kIsList || std::is_same_v<Handle, ze_command_queue_handle_t>) target_ = object;
    } else if (kIsList || std::is_same_v<Handle, ze_kernel_handle_t>) {
      use(object->shared, !kIsList);
    }
  }
  void add_address(const void* address);
  void use(const SharedUse& shared, bool is_of_kernel);
  void use(const std::shared_ptr<MigratingMemory>& memory);

  Client& client_;
  std::optional<ValidationKey> key_ = ValidationKey();
  Object* target_ = nullptr;
};

}  // namespace calrun::shim::level_zero
