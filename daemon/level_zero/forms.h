#pragma once

// The worker's half of each form of generated call. shim/level_zero/forms.h has the other.

#include <list>

#include "daemon/level_zero/client.h"
#include "generated/level_zero/handlers.h"
#include "protocol/level_zero/image_layout.h"

namespace calrun::worker::level_zero {

// An array parameter in the worker's own memory, with the chain of each element.
template <class Type>
class Array {
 public:
  Array(Reader& in, size_t count) : is_null_(in.get<uint8_t>() == 0), count_(is_null_ ? 0 : count) {
    const Bytes given = in.get_array();
    require(count_ <= limits::kMessageBytes / sizeof(Type), ZE_RESULT_ERROR_INVALID_SIZE);
    // What is only an output comes without its bytes.
    if (given.size() != count_ * sizeof(Type) && (IsChained<Type> || !given.empty()))
      throw ProtocolError("an array has the wrong length");
    // With one to spare, so that an empty array is not null.
    if (!is_null_) elements_.resize(count_ + 1);
    if (!given.empty()) std::memcpy(elements_.data(), given.data(), given.size());
    if constexpr (IsChained<Type>) {
      for (Type& element : values()) element.pNext = read_chain(in);
    }
  }

  // It stands where the API has a pointer.
  operator Type*() { return is_null_ ? nullptr : elements_.data(); }
  operator const void**() requires std::is_same_v<Type, void*> {
    return const_cast<const void**>(static_cast<Type*>(*this));
  }
  std::span<Type> values() { return {elements_.data(), count_}; }
  bool is_missing() const { return is_null_; }

  void write(Writer& out) {
    out.put_array(values());
    for (const auto& link : links_) out.put_array(link);
  }

 private:
  void* read_chain(Reader& in) {
    const auto length = in.get<size_t>();
    if (length > kMostLinks) throw ProtocolError("a chain is too long");
    void* first = nullptr;
    void** next = &first;
    for (size_t i = 0; i < length; ++i) {
      const Bytes given = in.get_array();
      const LinkType* type =
          given.size() >= sizeof(LinkHeader) ? link_type_of(Reader(given).get<uint32_t>(), kIsSysmans<Type>) : nullptr;
      if (type == nullptr || !type->is_plain || type->size != given.size())
        throw ProtocolError("a chain has an unknown link");
      *next = links_.emplace_back(given.begin(), given.end()).data();
      next = &static_cast<LinkHeader*>(*next)->next;
      *next = nullptr;
    }
    return first;
  }

  bool is_null_;
  size_t count_;
  std::vector<Type> elements_;
  std::list<std::vector<std::byte>> links_;
};

template <class Count>
size_t count_of(Array<Count>& count) {
  return count.values().empty() ? 0 : count.values().front();
}

// Carries arguments as they are, for a served function.
class Served {
 public:
  Served(Client& client, Request& request) : client_(client), request_(request) {}

  template <class Type>
  Type get_value() {
    return request_.in.get<Type>();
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
    is_empty_ = count == 0;
    return {request_.in, count};
  }
  template <class Type>
  Array<Type> get_inout(size_t count) {
    return get_array<Type>(count);
  }

  // For the parameter that was read last. Drivers do not check, and a crash would be everybody's.
  template <class Type>
  void require_given(const Type& value) const {
    if constexpr (std::is_pointer_v<Type>) {
      constexpr bool kIsHandle = IsHandle<Type> && !std::is_const_v<std::remove_pointer_t<Type>>;
      require(value != nullptr, kIsHandle ? ZE_RESULT_ERROR_INVALID_NULL_HANDLE : ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    } else if constexpr (requires { value.is_missing(); }) {
      require(!value.is_missing() || is_empty_, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    }
  }

  template <class Function>
  ze_result_t run(const Function& function) {
    return function();
  }
  template <class Type>
  void put_inout(Array<Type>& array) {
    array.write(request_.out);
  }

 protected:
  Client& client_;
  Request& request_;

 private:
  bool is_empty_ = false;
};

// Throws unless it is null or the client's, and gives the driver's own.
template <IsHandle Handle>
Handle for_driver(Client& client, Handle handle_untrusted) {
  if (handle_untrusted == nullptr) return nullptr;
  if constexpr (std::is_same_v<Handle, ze_context_handle_t>) return client.context(handle_untrusted).real;
  client.ledger.get(handle_untrusted);
  return handle_untrusted;
}

// A copy of the client's handles, none of which may be null.
template <IsHandle Handle>
std::vector<Handle> all_for_driver(Client& client, std::span<const Handle> handles_untrusted) {
  for (Handle handle : handles_untrusted) client.ledger.get(handle);
  return {handles_untrusted.begin(), handles_untrusted.end()};
}

// Checks handles and addresses. A handle that comes back is borrowed.
class Call : public Served {
 public:
  using Served::Served;

  template <class Type>
  Type get_value() {
    const Type value = Served::get_value<Type>();
    if constexpr (IsHandle<Type>) return for_driver(client_, value);
    return value;
  }
  template <class Pointee>
  Pointee* get_address() {
    auto* address = Served::get_address<Pointee>();
    client_.check_address(address);
    return address;
  }
  template <class Type>
  Array<Type> get_array(size_t count) {
    Array<Type> array = Served::get_array<Type>(count);
    for (const Type& value : array.values()) {
      if constexpr (IsHandle<Type>) client_.ledger.get(value);
      if constexpr (std::is_same_v<Type, void*> || std::is_same_v<Type, const void*>) client_.check_address(value);
    }
    return array;
  }
  template <class Type>
  Array<Type> get_inout(size_t count) {
    Array<Type> array = Served::get_inout<Type>(count);
    if constexpr (IsHandle<Type>) std::fill(array.values().begin(), array.values().end(), nullptr);
    return array;
  }

  template <class Type>
  void put_inout(Array<Type>& array) {
    if constexpr (IsHandle<Type>) {
      for (Type handle : array.values()) client_.ledger.borrow(handle);
    }
    Served::put_inout(array);
  }
};

// Makes a handle that the driver has just created the client's own.
template <IsHandle Handle>
void own(Client& client, Handle handle, ze_result_t (*destroy)(Handle), std::shared_ptr<void> state = {}) {
  if (handle != nullptr) client.ledger.own(handle, {[handle, destroy] { destroy(handle); }, std::move(state)});
}

// A handle that comes back is the client's own, also a log when the call has failed.
class Create : public Call {
 public:
  using Call::Call;

  template <class Type>
  Type get_value() {
    const Type value = Call::get_value<Type>();
    if constexpr (std::is_same_v<Type, ze_context_handle_t>) context_ = value;
    if constexpr (std::is_same_v<Type, ze_device_handle_t>) device_ = value;
    if constexpr (std::is_same_v<Type, ze_image_handle_t>) is_view_ = true;
    if constexpr (std::is_same_v<Type, ze_event_pool_handle_t>) state_ = client_.ledger.get(value).state;
    return value;
  }
  template <class Type>
  Array<Type> get_array(size_t count) {
    Array<Type> array = Call::get_array<Type>(count);
    if constexpr (std::is_same_v<Type, ze_image_desc_t>) {
      for (const Type& image : array.values()) {
        state_ = std::make_shared<Type>(image);
        bytes_ = bytes_of_image(image);
      }
    } else if constexpr (std::is_same_v<Type, ze_physical_mem_desc_t>) {
      for (const Type& memory : array.values()) bytes_ = memory.size;
    }
    return array;
  }

  template <class Function>
  ze_result_t run(const Function& function) {
    if (bytes_ != 0 && device_ != nullptr && !is_view_) charge_ = client_.charge(device_, bytes_);
    return function();
  }

  template <class Handle>
  void put_inout(Array<Handle>& made) {
    for (Handle handle : made.values()) adopt(handle);
    Served::put_inout(made);
  }

 private:
  void adopt(ze_event_handle_t event) { own(client_, event, driver().zeEventDestroy, state_); }
  void adopt(ze_fence_handle_t fence) { own(client_, fence, driver().zeFenceDestroy); }
  void adopt(ze_image_handle_t image) {
    if (image != nullptr)
      client_.ledger.own(image, {[image, charge = charge_] { driver().zeImageDestroy(image); }, state_});
  }
  void adopt(ze_sampler_handle_t sampler) { own(client_, sampler, driver().zeSamplerDestroy); }
  void adopt(ze_module_build_log_handle_t log) { own(client_, log, driver().zeModuleBuildLogDestroy); }
  void adopt(ze_physical_mem_handle_t memory) {
    if (memory != nullptr)
      client_.ledger.own(memory,
                         {[context = context_, memory] { driver().zePhysicalMemDestroy(context, memory); }, charge_});
  }

  ze_context_handle_t context_ = nullptr;
  ze_device_handle_t device_ = nullptr;
  // Of an image or physical memory.
  size_t bytes_ = 0;
  bool is_view_ = false;
  Tenant::Charge charge_;
  // An event's pool, or an image's description.
  std::shared_ptr<void> state_;
};

// Its one parameter is the handle to destroy.
class Destroy : public Served {
 public:
  using Served::Served;

  template <IsHandle Handle>
  Handle get_value() {
    auto handle = Served::get_value<Handle>();
    client_.ledger.get(handle);
    client_.watcher.cancel(handle);
    forget_ = [this, handle] { client_.ledger.forget(handle); };
    is_context_ = std::is_same_v<Handle, ze_context_handle_t>;
    return handle;
  }

  template <class Function>
  ze_result_t run(const Function& function) {
    // The real context is everybody's.
    if (!is_context_) check(function());
    forget_();
    return ZE_RESULT_SUCCESS;
  }

 private:
  std::function<void()> forget_;
  bool is_context_ = false;
};

// It may have been posted. Its list gets one more command.
class Post : public Call {
 public:
  using Call::Call;

  template <class Type>
  Type get_value() {
    const Type value = Call::get_value<Type>();
    if constexpr (std::is_same_v<Type, ze_command_list_handle_t>) client_.note_command(value);
    return value;
  }
};

}  // namespace calrun::worker::level_zero
