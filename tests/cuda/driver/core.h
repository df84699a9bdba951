#pragma once

// Errors, the lock and handles. All of the driver runs under one lock, and lets go of it only to wait or to compute.

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "protocol/cuda/api.h"

namespace calrun::test_driver {

struct Failure {
  CUresult code;
};

[[noreturn]] void fail(CUresult code);

inline void require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) fail(code);
}

template <typename T>
T& required(T* pointer) {
  require(pointer);
  return *pointer;
}

template <typename T, typename Value>
void set_optional(T* pointer, const Value& value) {
  if (pointer) *pointer = value;
}

inline void require_flags(unsigned long long flags, unsigned long long known) { require((flags & ~known) == 0); }

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Empty if the variable is unset.
std::string setting(const char* name);
std::vector<std::string> split(const std::string& text, char separator);
void append_to_file(const std::string& path, const std::string& text);
// Adds a line to CAL_TEST_CUDA_REPORT.
void report(const char* what, long long value);

// State outlives static destructors, as the driver's threads do.
template <typename T>
T& immortal() {
  return *new T();
}

struct Process {
  std::mutex lock;
  bool initialised = false;
  // As with the genuine driver, the child of an initialised process cannot use it.
  bool forked = false;
};
Process& process();

struct Context;
struct Object;

struct ThisThread {
  std::vector<Context*> context_stack;
  std::map<const Context*, std::shared_ptr<Object>> default_streams;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool per_thread_default_stream = false;
  bool in_callback = false;
};
ThisThread& this_thread();

struct Unlocked {
  Unlocked() { process().lock.unlock(); }
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() { process().lock.lock(); }
};

void sleep_on(std::condition_variable& condition);

struct Object {
  Object();
  Object(const Object&) = delete;
  virtual ~Object() = default;
  // Runs when the handle ends. Work in flight may keep the object itself for longer.
  virtual void retire() {}

  // Never reused, so a stale handle is always caught.
  const uint64_t id;
  // The object ends with this context, if there is one.
  Context* owner = nullptr;
  bool live = false;
  bool counted = false;
};

template <typename HandleType, CUresult kError = CUDA_ERROR_INVALID_HANDLE>
struct ObjectWith : Object {
  using Handle = HandleType;
  static constexpr CUresult kBadHandle = kError;

  Handle handle() const { return std::bit_cast<Handle>(id); }
};

// Only objects that the program must destroy itself count towards CAL_TEST_CUDA_REPORT.
enum class Counted : bool { kNo, kYes };

void publish(std::shared_ptr<Object> object, Context* owner, Counted counted);
void destroy(Object& object);
void destroy_objects_of(const Context& context);
std::shared_ptr<Object> find_object(uint64_t id);

template <typename T>
std::shared_ptr<T> try_lookup(typename T::Handle handle) {
  return std::dynamic_pointer_cast<T>(find_object(std::bit_cast<uint64_t>(handle)));
}

template <typename T>
std::shared_ptr<T> lookup(typename T::Handle handle) {
  std::shared_ptr<T> object = try_lookup<T>(handle);
  require(object != nullptr, T::kBadHandle);
  return object;
}

}  // namespace calrun::test_driver
