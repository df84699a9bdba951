#pragma once

// Errors, the lock and handles. All of the driver runs under one lock, and lets go of it only to wait or to compute.

#include <level_zero/ze_api.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace calrun::ze_test {

struct Failure {
  ze_result_t code;
};

[[noreturn]] void fail(ze_result_t code);

inline void require(bool condition, ze_result_t code = ZE_RESULT_ERROR_INVALID_ARGUMENT) {
  if (!condition) fail(code);
}

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
constexpr bool fits(size_t offset, size_t size, size_t limit) { return offset <= limit && size <= limit - offset; }

std::string setting(const char* name, const char* fallback = "");
std::vector<std::string> split(const std::string& text, char separator);
// Adds a line to CAL_TEST_ZE_REPORT.
void report(const std::string& what);
// The clock of the host and of every device, in nanoseconds.
uint64_t now();

// State outlives static destructors, as the driver's threads do.
template <typename T>
T& the() {
  static T& instance = *new T();
  return instance;
}

struct Process {
  std::mutex lock;
  bool initialised = false;
};

struct Unlocked {
  Unlocked() { the<Process>().lock.unlock(); }
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() { the<Process>().lock.lock(); }
};

constexpr uint64_t kForever = UINT64_MAX;
// False if the time ran out.
bool wait_until(std::condition_variable& changed, uint64_t nanoseconds, const std::function<bool()>& ready);

struct Object {
  Object();
  Object(const Object&) = delete;
  virtual ~Object() = default;

  // Never reused, so a stale handle is always caught.
  const uintptr_t id;
};

template <typename HandleType>
struct ObjectWith : Object {
  using Handle = HandleType;

  Handle handle() const { return reinterpret_cast<Handle>(id); }
};

// Only what the program must destroy itself counts towards CAL_TEST_ZE_REPORT.
void count_objects(int change);
void add_object(std::shared_ptr<Object> object);
// Ends the handle of a published object. Work in flight may keep the object itself for longer.
void destroy(const Object& object);
std::shared_ptr<Object> find_object(const void* handle);

template <typename T>
typename T::Handle publish(const std::shared_ptr<T>& object) {
  add_object(object);
  count_objects(1);
  return object->handle();
}

template <typename T>
std::shared_ptr<T> lookup(typename T::Handle handle) {
  require(handle != nullptr, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  auto object = std::dynamic_pointer_cast<T>(find_object(handle));
  require(object != nullptr);
  return object;
}

// The API's way with arrays: returns how many items the caller wants written.
uint32_t wanted(uint32_t* count, const void* items, size_t available);
// And with sized strings and binaries.
void give_bytes(const void* data, size_t available, size_t* size, void* out);
void give_text(const std::string& text, size_t* size, char* out);

template <size_t kSize>
void set_text(char (&out)[kSize], const std::string& text) {  // NOLINT(modernize-avoid-c-arrays)
  out[text.copy(out, kSize - 1)] = '\0';
}

// Zeroes an output structure, except for its type and chain.
template <typename T>
T& cleared(T* out) {
  const auto type = out->stype;
  const auto next = out->pNext;
  *out = {};
  out->stype = type;
  out->pNext = next;
  return *out;
}

void* find_link(const void* chain, uint32_t type);

template <typename T>
T* chained(const void* chain, uint32_t type) {
  return static_cast<T*>(find_link(chain, type));
}

}  // namespace calrun::ze_test
