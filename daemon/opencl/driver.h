#pragma once

// The vendor's OpenCL, reached through the system's loader, and ownership of its objects.

#include <utility>

#include "generated/opencl/driver.h"
#include "protocol/opencl/descriptor.h"
#include "protocol/opencl/info_readers.h"

namespace calrun::worker::opencl {

using namespace calrun::opencl;

// Loads the loader on first use. Without one, every function fails.
const Driver& driver();

template <class Handle>
struct Counting;

#define CALRUN_COUNTED(Handle, Suffix)                                         \
  template <>                                                                  \
  struct Counting<Handle> {                                                    \
    static void retain(Handle handle) { driver().clRetain##Suffix(handle); }   \
    static void release(Handle handle) { driver().clRelease##Suffix(handle); } \
  };
CALRUN_COUNTED(cl_device_id, Device)
CALRUN_COUNTED(cl_context, Context)
CALRUN_COUNTED(cl_command_queue, CommandQueue)
CALRUN_COUNTED(cl_mem, MemObject)
CALRUN_COUNTED(cl_sampler, Sampler)
CALRUN_COUNTED(cl_program, Program)
CALRUN_COUNTED(cl_kernel, Kernel)
CALRUN_COUNTED(cl_event, Event)
CALRUN_COUNTED(cl_command_buffer_khr, CommandBufferKHR)
#undef CALRUN_COUNTED

template <>
struct Counting<cl_platform_id> {
  static void retain(cl_platform_id /*platform*/) {}
  static void release(cl_platform_id /*platform*/) {}
};

// One reference to a driver's object.
template <class Handle>
class Owned {
 public:
  Owned() = default;
  // Takes over a reference that the caller has.
  explicit Owned(Handle handle) : handle_(handle) {}
  static Owned retained(Handle handle) {
    if (handle != nullptr) Counting<Handle>::retain(handle);
    return Owned(handle);
  }
  Owned(const Owned& other) : Owned(retained(other.handle_)) {}
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_ != nullptr) Counting<Handle>::release(handle_);
  }

  Handle get() const { return handle_; }
  // For a driver to write a new object into.
  Handle* receiver() { return &handle_; }
  explicit operator bool() const { return handle_ != nullptr; }

 private:
  Handle handle_ = nullptr;
};

// An event's execution status, or an error if the driver cannot tell.
cl_int status_of(cl_event event);

}  // namespace calrun::worker::opencl
