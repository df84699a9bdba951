#pragma once

#include <tuple>

#include "shim/core/api_client.h"
#include "shim/core/per_process.h"
#include "shim/core/runtime_options.h"
#include "shim/opencl/device_memory.h"
#include "shim/opencl/object_ids.h"
#include "shim/opencl/object_pool.h"
#include "shim/opencl/objects.h"
#include "shim/opencl/shared_virtual_memory.h"
#include "shim/opencl/staged_transfers.h"
#include "shim/opencl/unified_memory.h"

namespace calrun::shim::opencl {

// This process's OpenCL.
class Client : public ApiClient<Client, BasicCommand<Op>> {
 public:
  // Connects on first use. Throws Disconnected.
  [[gnu::always_inline]] static Client& get() { return connected(); }
  Client();

  SharedVirtualMemory& svm() { return svm_; }
  UnifiedMemory& usm() { return usm_; }
  DeviceMemory& device_memory() { return device_memory_; }
  // Whether these bytes lie within one allocation of SVM or USM.
  bool is_svm(const void* start, size_t size = 0) {
    return device_memory_.find(start, size) || svm_.contains(start, size);
  }
  void free_svm(void* start) {
    if (!device_memory_.free(start)) svm_.free(start);
  }
  Transfers& transfers() { return transfers_; }
  const std::vector<cl_platform_id>& platforms() const { return platforms_; }
  const std::vector<cl_device_id>& root_devices() const { return root_devices_; }
  // UINT64_MAX if there is none.
  uint64_t memory_limit() const { return memory_limit_; }
  cl_device_id root_device(ObjectId id) const;
  // While there are any, the application may go on preparing the data of commands that it has queued.
  std::atomic<size_t>& unset_user_events() { return unset_user_events_; }

  // At a synchronisation: throws the error of a posted command, if there was one.
  void report_deferred_error() { require_success(connection.take_deferred_error()); }

  template <class Kind>
  Ref<Kind> make(_cl_context* context = nullptr) {
    return enter(std::get<ObjectPool<Kind>>(pools_).take(), context);
  }
  // Makes a blank object one of this process's.
  template <class Kind>
  Ref<Kind> enter(Kind* object, _cl_context* context = nullptr) {
    object->id = ids_.take();
    object->owner = this;
    object->context = context;
    object->tag.store(Kind::kTag, std::memory_order_relaxed);
    return object;
  }
  template <class Kind>
  bool has_made(const void* pointer) {
    return std::get<ObjectPool<Kind>>(pools_).owns(pointer);
  }
  template <class Kind>
  void recycle(Kind& object) {
    ids_.give_back(object.id);
    std::get<ObjectPool<Kind>>(pools_).give_back(&object);
  }

  // The object behind a handle. Throws `otherwise` if it is null, released, of another type or another process's.
  template <class Kind>
  Kind& check(Kind* handle, cl_int otherwise = kInvalid<Kind*>) {
    if (handle == nullptr || handle->tag.load(std::memory_order_relaxed) != Kind::kTag) throw Failure(otherwise);
    if (handle->owner != this) [[unlikely]]
      reject_inherited(otherwise);
    return *handle;
  }

 private:
  [[noreturn]] void reject_inherited(cl_int status);

  Transfers transfers_;
  SharedVirtualMemory svm_;
  UnifiedMemory usm_;
  DeviceMemory device_memory_{*this};
  ObjectIds ids_;
  uint64_t memory_limit_;
  std::tuple<ObjectPool<_cl_platform_id>, ObjectPool<_cl_device_id>, ObjectPool<_cl_context>,
             ObjectPool<_cl_command_queue>, ObjectPool<_cl_mem>, ObjectPool<_cl_sampler>, ObjectPool<_cl_program>,
             ObjectPool<_cl_kernel>, ObjectPool<_cl_event>, ObjectPool<_cl_command_buffer_khr>>
      pools_;
  std::vector<cl_platform_id> platforms_;
  std::vector<cl_device_id> root_devices_;
  std::atomic<size_t> unset_user_events_{0};
  std::atomic_flag reported_inheritance_;
};

template <class Kind>
Kind& check(Kind* handle, cl_int otherwise = kInvalid<Kind*>) {
  return Client::get().check(handle, otherwise);
}

template <class Kind>
cl_int retain(Kind* handle) {
  if (!check(handle).is_permanent) intrusive_ptr_add_ref(handle);
  return CL_SUCCESS;
}

template <class Kind>
cl_int release(Kind* handle) {
  if (!check(handle).is_permanent) intrusive_ptr_release(handle);
  return CL_SUCCESS;
}

// Takes over the reference of a handle that was just returned.
template <class Kind>
Ref<Kind> adopt(Kind* handle) {
  return Ref<Kind>(handle, false);
}

// In events.cpp. Returns when the command has completed or failed.
void await_event(_cl_event& event, Connection::Help offered = Connection::Help::kNone);

// In events.cpp. It is set like a user event, but the commands that wait for it stay in the worker until then.
Ref<_cl_event> create_host_step(cl_context context);

// In memory.cpp. Tells the worker, and sees to what must wait for the driver.
void release_in_worker(_cl_mem& memory);

}  // namespace calrun::shim::opencl
