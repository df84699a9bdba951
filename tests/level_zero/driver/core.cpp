#include "tests/level_zero/driver/core.h"

#include <fcntl.h>
#include <unistd.h>

#include "tests/level_zero/driver/calls.h"

namespace calrun::ze_test {
namespace {

struct Registry {
  std::map<uintptr_t, std::shared_ptr<Object>> objects;
  // No mapping can have such an address, so whoever reads through a handle faults.
  uintptr_t last_id = uintptr_t{0x2e} << 56;
  long counted = 0;
};

struct Injection {
  std::string function;
  long calls_left;
  ze_result_t code;
};

struct Injections : std::vector<Injection> {
  Injections() {
    for (const std::string& entry : split(setting("CAL_TEST_ZE_FAIL"), ',')) {
      const std::vector<std::string> fields = split(entry, ':');
      if (fields.size() != 3) {
        fprintf(stderr, "CAL_TEST_ZE_FAIL: '%s' is not function:n:code\n", entry.c_str());
        abort();
      }
      push_back({fields[0], atol(fields[1].c_str()), static_cast<ze_result_t>(strtoul(fields[2].c_str(), nullptr, 0))});
    }
  }
};

}  // namespace

Call::Call(std::string_view name) : lock_(the<Process>().lock) {
  require(the<Process>().initialised || name.starts_with("zeInit"), ZE_RESULT_ERROR_UNINITIALIZED);
  ze_result_t result = ZE_RESULT_SUCCESS;
  for (Injection& injection : the<Injections>()) {
    if (injection.function == name && --injection.calls_left == 0) result = injection.code;
  }
  require(result == ZE_RESULT_SUCCESS, result);
}

ze_result_t current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.code;
  } catch (const std::bad_alloc&) {
    return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
  } catch (const std::exception& error) {
    fprintf(stderr, "ze_test: %s\n", error.what());
    return ZE_RESULT_ERROR_UNKNOWN;
  }
}

void fail(ze_result_t code) { throw Failure{code}; }

std::string setting(const char* name, const char* fallback) {
  const char* value = getenv(name);
  return value && *value ? value : fallback;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

void report(const std::string& what) {
  const std::string path = setting("CAL_TEST_ZE_REPORT");
  if (path.empty()) return;
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (dprintf(file, "%d %s\n", getpid(), what.c_str()) < 0) perror("CAL_TEST_ZE_REPORT");
  close(file);
}

uint64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

bool wait_until(std::condition_variable& changed, uint64_t nanoseconds, const std::function<bool()>& ready) {
  if (nanoseconds == 0) return ready();
  std::unique_lock lock(the<Process>().lock, std::adopt_lock);
  // Longer times would overflow the clock.
  const std::chrono::nanoseconds limit(std::min<uint64_t>(nanoseconds, INT64_MAX / 2));
  const bool result = changed.wait_for(lock, limit, ready);
  lock.release();
  return result;
}

Object::Object() : id(the<Registry>().last_id += 64) {}

void count_objects(int change) { report("objects " + std::to_string(the<Registry>().counted += change)); }

void add_object(std::shared_ptr<Object> object) {
  const uintptr_t id = object->id;
  the<Registry>().objects[id] = std::move(object);
}

void destroy(const Object& object) {
  the<Registry>().objects.erase(object.id);
  count_objects(-1);
}

std::shared_ptr<Object> find_object(const void* handle) {
  const auto& objects = the<Registry>().objects;
  const auto found = objects.find(reinterpret_cast<uintptr_t>(handle));
  return found == objects.end() ? nullptr : found->second;
}

uint32_t wanted(uint32_t* count, const void* items, size_t available) {
  const bool asks_for_count = *count == 0;
  if (asks_for_count || *count > available) *count = available;
  return asks_for_count || !items ? 0 : *count;
}

void give_bytes(const void* data, size_t available, size_t* size, void* out) {
  if (out && *size) {
    require(*size >= available, ZE_RESULT_ERROR_INVALID_SIZE);
    memcpy(out, data, available);
  }
  *size = available;
}

void give_text(const std::string& text, size_t* size, char* out) {
  const std::string part = out && *size ? text.substr(0, *size - 1) : text;
  give_bytes(part.c_str(), part.size() + 1, size, out);
}

void* find_link(const void* chain, uint32_t type) {
  while (chain) {
    const auto* link = static_cast<const ze_base_desc_t*>(chain);
    if (link->stype == type) break;
    chain = link->pNext;
  }
  return const_cast<void*>(chain);
}

}  // namespace calrun::ze_test
