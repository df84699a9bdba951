// What every call passes through: admission, injected failures and the error log.

#include "tests/cuda/driver/calls.h"

#include <unistd.h>

#include <deque>

#include "tests/cuda/driver/core.h"

namespace calrun::test_driver {
namespace {

struct Injection {
  std::string function;
  long calls_left;
  CUresult code;
};

std::vector<Injection> read_injections() {
  std::vector<Injection> injections;
  for (const std::string& entry : split(setting("CAL_TEST_CUDA_FAIL"), ',')) {
    const std::vector<std::string> fields = split(entry, ':');
    if (fields.size() != 3) {
      fprintf(stderr, "CAL_TEST_CUDA_FAIL: '%s' is not function:n:code\n", entry.c_str());
      abort();
    }
    injections.push_back({fields[0], atol(fields[1].c_str()), static_cast<CUresult>(atoi(fields[2].c_str()))});
  }
  return injections;
}

CUresult injected_result(const CallSite& site) {
  static auto& injections = *new std::vector<Injection>(read_injections());
  CUresult result = CUDA_SUCCESS;
  for (Injection& injection : injections) {
    if (injection.function != site.name && injection.function != site.base_name) continue;
    if (--injection.calls_left == 0) result = injection.code;
  }
  return result;
}

struct LogListener : ObjectWith<CUlogsCallbackHandle, CUDA_ERROR_INVALID_VALUE> {
  CUlogsCallback callback = nullptr;
  void* data = nullptr;
};

struct ErrorLog {
  static constexpr size_t kCapacity = 100;

  std::vector<std::shared_ptr<LogListener>> listeners;
  std::deque<std::string> lines;
  CUlogIterator end = 0;

  void add(const std::string& message) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    tm local{};
    localtime_r(&now.tv_sec, &local);
    std::string line(64, '\0');
    line.resize(snprintf(line.data(), line.size(), "[%02d:%02d:%02d.%03ld][%d][CUDA][E] ", local.tm_hour, local.tm_min,
                         local.tm_sec, now.tv_nsec / 1'000'000, gettid()));
    line += message + "\n";
    const std::string file = setting("CUDA_LOG_FILE");
    if (file == "stdout" || file == "stderr") {
      fputs(line.c_str(), file == "stdout" ? stdout : stderr);
    } else if (!file.empty()) {
      append_to_file(file, line);
    }
    lines.push_back(line);
    ++end;
    if (lines.size() > kCapacity) lines.pop_front();
  }

  // The newest lines since `iterator` that fit in `room` bytes.
  std::string dump(CUlogIterator* iterator, size_t room) const {
    const size_t count = std::min<size_t>(iterator ? end - *iterator : end, lines.size());
    std::string text;
    for (auto line = lines.rbegin(); line != lines.rbegin() + count && text.size() + line->size() <= room; ++line) {
      text.insert(0, *line);
    }
    require(count == 0 || !text.empty());
    set_optional(iterator, end);
    return text;
  }
};

auto& error_log = immortal<ErrorLog>();

CUresult code_in_flight() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.code;
  } catch (const std::exception&) {
    // Only allocations and thread creation throw these.
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

}  // namespace

Call::Call(const CallSite& site) {
  require(!process().forked, CUDA_ERROR_NOT_INITIALIZED);
  std::unique_lock lock(process().lock);
  if (const CUresult injected = injected_result(site)) fail(injected);
  if (site.needs_init) {
    require(process().initialised, CUDA_ERROR_NOT_INITIALIZED);
    require(!this_thread().in_callback, CUDA_ERROR_NOT_PERMITTED);
    if (!std::string_view(site.name).starts_with("cuCheckpoint")) await_unlock();
  }
  this_thread().per_thread_default_stream = site.per_thread_default_stream;
  lock.release();
}

Call::~Call() { process().lock.unlock(); }

CUresult report_failure(const CallSite& site) {
  const CUresult code = code_in_flight();
  if (process().forked) return code;
  const char* name = error_name(code);
  std::string message = "Returning " + std::to_string(code) + " (" + (name ? name : "?") + ") from " + site.name;
  std::unique_lock lock(process().lock);
  error_log.add(message);
  const auto listeners = error_log.listeners;
  lock.unlock();
  for (const auto& listener : listeners) {
    listener->callback(listener->data, CU_LOG_LEVEL_ERROR, message.data(), message.size());
  }
  return code;
}

CUresult refuse_call(const CallSite& site) {
  try {
    const Call call(site);
    fail(CUDA_ERROR_NOT_SUPPORTED);
  } catch (...) {
    return report_failure(site);
  }
}

void cuLogsRegisterCallback(CUlogsCallback callback, void* data, CUlogsCallbackHandle* handle) {
  require(callback);
  const auto listener = std::make_shared<LogListener>();
  listener->callback = callback;
  listener->data = data;
  publish(listener, nullptr, Counted::kNo);
  error_log.listeners.push_back(listener);
  set_optional(handle, listener->handle());
}

void cuLogsUnregisterCallback(CUlogsCallbackHandle handle) {
  const auto listener = lookup<LogListener>(handle);
  std::erase(error_log.listeners, listener);
  destroy(*listener);
}

void cuLogsCurrent(CUlogIterator* iterator, unsigned flags) {
  require(flags == 0);
  required(iterator) = error_log.end;
}

void cuLogsDumpToFile(CUlogIterator* iterator, const char* path, unsigned flags) {
  require(path && flags == 0);
  append_to_file(path, error_log.dump(iterator, SIZE_MAX));
}

void cuLogsDumpToMemory(CUlogIterator* iterator, char* buffer, size_t* size, unsigned flags) {
  require(buffer && size && *size > 0 && flags == 0);
  const std::string text = error_log.dump(iterator, std::exchange(*size, 0) - 1);
  memcpy(buffer, text.c_str(), text.size() + 1);
  *size = text.size();
}

}  // namespace calrun::test_driver
