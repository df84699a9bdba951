#include "tests/cuda/driver/core.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

namespace calrun::test_driver {
namespace {

auto& all_objects = immortal<std::map<uint64_t, std::shared_ptr<Object>>>();
long long counted_objects = 0;
// Handles look like pointers, and point at nothing.
uint64_t last_object_id = 0x0cda'0000'0000;

void end_thread(void* pointer) {
  if (process().forked) return;
  const std::lock_guard lock(process().lock);
  const std::unique_ptr<ThisThread> state(static_cast<ThisThread*>(pointer));
  for (const auto& [context, stream] : state->default_streams) destroy(*stream);
}

}  // namespace

void fail(CUresult code) { throw Failure{code}; }

std::string setting(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
  }
  return parts;
}

void append_to_file(const std::string& path, const std::string& text) {
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (file < 0 || write(file, text.data(), text.size()) < 0) perror(path.c_str());
  if (file >= 0) close(file);
}

void report(const char* what, long long value) {
  static const std::string& path = *new std::string(setting("CAL_TEST_CUDA_REPORT"));
  if (!path.empty()) append_to_file(path, std::to_string(getpid()) + " " + what + " " + std::to_string(value) + "\n");
}

Process& process() {
  static auto& state = immortal<Process>();
  return state;
}

// A thread_local would be destroyed before the program's static destructors, which may still make calls.
ThisThread& this_thread() {
  static const pthread_key_t state_key = [] {
    pthread_key_t key{};
    pthread_key_create(&key, end_thread);
    return key;
  }();
  if (!pthread_getspecific(state_key)) pthread_setspecific(state_key, new ThisThread);
  return *static_cast<ThisThread*>(pthread_getspecific(state_key));
}

void sleep_on(std::condition_variable& condition) {
  std::unique_lock lock(process().lock, std::adopt_lock);
  condition.wait(lock);  // NOLINT(bugprone-spuriously-wake-up-functions): the callers loop
  lock.release();
}

Object::Object() : id(last_object_id += 16) {}

void publish(std::shared_ptr<Object> object, Context* owner, Counted counted) {
  object->owner = owner;
  object->live = true;
  object->counted = counted == Counted::kYes;
  if (object->counted) report("objects", ++counted_objects);
  const uint64_t id = object->id;
  all_objects.emplace(id, std::move(object));
}

void destroy(Object& object) {
  if (!object.live) return;
  const auto kept = all_objects.extract(object.id);
  object.live = false;
  object.retire();
  if (object.counted) report("objects", --counted_objects);
}

void destroy_objects_of(const Context& context) {
  std::vector<std::shared_ptr<Object>> owned;
  for (const auto& [id, object] : all_objects) {
    if (object->owner == &context) owned.push_back(object);
  }
  for (const auto& object : owned) destroy(*object);
}

std::shared_ptr<Object> find_object(uint64_t id) {
  const auto found = all_objects.find(id);
  return found == all_objects.end() ? nullptr : found->second;
}

}  // namespace calrun::test_driver
