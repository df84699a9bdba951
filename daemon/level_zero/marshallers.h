#pragma once

// The worker's half of each form of generated call. shim/level_zero/marshallers.h has the other.

#include <list>

#include "daemon/level_zero/client.h"
#include "daemon/worker/decoder.h"
#include "generated/level_zero/handlers.h"
#include "protocol/level_zero/image_layout.h"

namespace calrun::worker::level_zero {

// An array with the chain of each element.
template <class Type>
class ChainedArray : public Array<Type> {
 public:
  ChainedArray(Reader& in, size_t count) : Array<Type>(in, count) {
    if constexpr (IsChained<Type>) {
      for (Type& element : this->values()) element.pNext = read_chain(in);
    }
  }

  operator const void**() requires std::is_same_v<Type, void*> { return const_cast<const void**>(this->get()); }

  void write(Writer& out) {
    out.put_array(this->values());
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

  std::list<std::vector<std::byte>> links_;
};

template <class Count>
size_t count_of(ChainedArray<Count>& count) {
  return count.values().empty() ? 0 : count.values().front();
}

// Carries arguments as they are, for a custom handler.
class Custom : public Decoder<Client> {
 public:
  using Decoder::Decoder;

  template <class Type>
  ChainedArray<Type> get_array(size_t count) {
    is_empty_ = count == 0;
    require(count <= limits::kMessageBytes / sizeof(Type), ZE_RESULT_ERROR_INVALID_SIZE);
    return {in_, count};
  }
  template <class Type>
  ChainedArray<Type> get_inout(size_t count) {
    return get_array<Type>(count);
  }

  // For the parameter that was read last. Drivers do not check, and a crash would be everybody's.
  template <class Type>
  void require_given(const Type& value) const {
    if constexpr (std::is_pointer_v<Type>) {
      constexpr bool kIsHandle = IsHandle<Type> && !std::is_const_v<std::remove_pointer_t<Type>>;
      require(value != nullptr, kIsHandle ? ZE_RESULT_ERROR_INVALID_NULL_HANDLE : ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    } else if constexpr (requires { value.is_null(); }) {
      require(!value.is_null() || is_empty_, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    }
  }

  template <class Type>
  void put_inout(ChainedArray<Type>& array) {
    array.write(request_.out);
  }

 private:
  bool is_empty_ = false;
};

// Throws unless it is null or the client's, and gives the driver's own.
template <IsHandle Handle>
Handle for_driver(Client& client, Handle handle_untrusted) {
  if (handle_untrusted == nullptr) return nullptr;
  if constexpr (std::is_same_v<Handle, ze_context_handle_t>) return client.context(handle_untrusted).real;
  client.get(handle_untrusted);
  return handle_untrusted;
}

// A copy of the client's handles, none of which may be null.
template <IsHandle Handle>
std::vector<Handle> all_for_driver(Client& client, std::span<const Handle> handles_untrusted) {
  for (Handle handle : handles_untrusted) client.get(handle);
  return {handles_untrusted.begin(), handles_untrusted.end()};
}

// Checks handles and addresses. A handle that comes back is borrowed.
class Call : public Custom {
 public:
  using Custom::Custom;

  template <class Type>
  Type get_value() {
    const Type value = Custom::get_value<Type>();
    if constexpr (IsHandle<Type>) return for_driver(client_, value);
    return value;
  }
  template <class Pointee>
  Pointee* get_address() {
    auto* address = Custom::get_address<Pointee>();
    client_.check_address(address);
    return address;
  }
  template <class Type>
  ChainedArray<Type> get_array(size_t count) {
    ChainedArray<Type> array = Custom::get_array<Type>(count);
    for (const Type& value : array.values()) {
      if constexpr (IsHandle<Type>) client_.get(value);
      if constexpr (std::is_same_v<Type, void*> || std::is_same_v<Type, const void*>) client_.check_address(value);
    }
    return array;
  }
  template <class Type>
  ChainedArray<Type> get_inout(size_t count) {
    ChainedArray<Type> array = Custom::get_inout<Type>(count);
    if constexpr (IsHandle<Type>) std::fill(array.values().begin(), array.values().end(), nullptr);
    return array;
  }

  template <class Type>
  void put_inout(ChainedArray<Type>& array) {
    if constexpr (IsHandle<Type>) {
      for (Type handle : array.values()) client_.borrow(handle);
    }
    Custom::put_inout(array);
  }
};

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
    if constexpr (std::is_same_v<Type, ze_event_pool_handle_t>) state_ = client_.get(value).state;
    return value;
  }
  template <class Type>
  ChainedArray<Type> get_array(size_t count) {
    ChainedArray<Type> array = Call::get_array<Type>(count);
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
  void put_inout(ChainedArray<Handle>& made) {
    for (Handle handle : made.values()) adopt(handle);
    Custom::put_inout(made);
  }

 private:
  void adopt(ze_event_handle_t event) { client_.own(event, driver().zeEventDestroy, state_); }
  void adopt(ze_fence_handle_t fence) { client_.own(fence, driver().zeFenceDestroy); }
  void adopt(ze_sampler_handle_t sampler) { client_.own(sampler, driver().zeSamplerDestroy); }
  void adopt(ze_module_build_log_handle_t log) { client_.own(log, driver().zeModuleBuildLogDestroy); }
  void adopt(ze_image_handle_t image) {
    if (image != nullptr) client_.own(image, driver().zeImageDestroy, state_)->charge = charge_;
  }
  void adopt(ze_physical_mem_handle_t memory) {
    if (memory != nullptr)
      client_.own(memory, std::bind_front(driver().zePhysicalMemDestroy, context_))->charge = charge_;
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
class Destroy : public Custom {
 public:
  using Custom::Custom;

  template <IsHandle Handle>
  Handle get_value() {
    auto handle = Custom::get_value<Handle>();
    key_ = client_.get(handle).key;
    return handle;
  }

  template <class Function>
  ze_result_t run(const Function& function) {
    client_.poller->cancel_if([&](const Poller::Watch& watch) { return number_of(watch.subject) == key_.value; });
    // The real context is everybody's.
    client_.objects.destroy(
        key_, [&] { return key_.kind != key_of(ze_context_handle_t()).kind ? function() : ZE_RESULT_SUCCESS; });
    return ZE_RESULT_SUCCESS;
  }

 private:
  ObjectKey key_;
};

// It may have been posted. Its list gets one more command.
class Post : public Call {
 public:
  using Call::Call;

  template <class Type>
  Type get_value() {
    const Type value = Call::get_value<Type>();
    if constexpr (std::is_same_v<Type, ze_command_list_handle_t>) list_ = value;
    return value;
  }

  template <class Function>
  ze_result_t run(const Function& function) {
    if (list_ != nullptr) client_.note_command(list_);
    return function();
  }

 protected:
  ze_command_list_handle_t list_ = nullptr;
};

// A command that runs kernels.
class Launch : public Post {
 public:
  using Post::Post;

  template <class Type>
  Type get_value() {
    return note_kernel(Post::get_value<Type>());
  }
  template <class Type>
  ChainedArray<Type> get_array(size_t count) {
    ChainedArray<Type> array = Post::get_array<Type>(count);
    for (const Type& value : array.values()) note_kernel(value);
    return array;
  }

  template <class Function>
  ze_result_t run(const Function& function) {
    Object& list = client_.get(list_);
    list.traits.include(traits_);
    OutputRouter::Lease lease = traits_.may_print && list.as<List>().is_immediate ? client_.lease_output() : nullptr;
    client_.note_work(list_, 1, 0);
    check(Post::run(function));
    if (lease) client_.hold_lease(std::move(lease), Wait::kList, list_);
    return ZE_RESULT_SUCCESS;
  }

 private:
  template <class Type>
  Type note_kernel(const Type& value) {
    if constexpr (std::is_same_v<Type, ze_kernel_handle_t>) {
      const Object& kernel = client_.get(value);
      traits_.include(kernel.traits);
      if (kernel.state) {
        for (const auto& [index, address] : kernel.as<MovableArguments>()) client_.named.push_back(address);
      }
    }
    return value;
  }

  CodeTraits traits_;
};

}  // namespace calrun::worker::level_zero
