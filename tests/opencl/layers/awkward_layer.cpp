// This layer makes a driver as awkward as the specification allows. The bits of CAL_TEST_AWKWARD choose how.

#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "tests/opencl/layers/layer.h"

namespace {

enum Trait : unsigned {
  // Nothing starts before a flush.
  kLazy = 1,
  kBlockingFlush = 2,
  // No command is complete until all of its flush are.
  kByBatch = 4,
  // One flush runs at a time, whatever its queue, unless it is waiting for an event.
  kOneHardwareQueue = 8,
  // One thread waits for one event at a time.
  kLateCallbacks = 16,
  // They come only within later calls.
  kCallbacksOnCaller = 32,
  // It does not share memory with the host.
  kDiscrete = 64,
  // This one is not allowed. It shows who makes user events.
  kNoUserEvents = 128,
};

struct Batch {
  cl_event start = nullptr;
  std::vector<cl_event> events;
  bool has_started = false;
  bool is_done = false;
};

struct Callback {
  cl_event event;
  cl_int trigger;
  void (*function)(cl_event, cl_int, void*);
  void* data;
};

struct State {
  const unsigned long traits = std::strtoul(getenv("CAL_TEST_AWKWARD"), nullptr, 0);
  std::recursive_mutex mutex;
  std::map<cl_command_queue, std::shared_ptr<Batch>> open;
  std::deque<std::shared_ptr<Batch>> flushed;
  std::map<cl_event, std::shared_ptr<Batch>> batches;
  std::deque<Callback> callbacks;
};

State& state() {
  static State& only = *new State;
  return only;
}

bool has(unsigned traits) { return (state().traits & traits) != 0; }

// Callbacks run under the lock, so a call from one would deadlock on a real driver.
thread_local bool is_in_callback = false;

std::unique_lock<std::recursive_mutex> enter() {
  if (is_in_callback) {
    fputs("awkward layer: a callback has called the driver\n", stderr);
    abort();
  }
  return std::unique_lock(state().mutex);
}

cl_int true_status(cl_event event) {
  cl_int status = CL_QUEUED;
  below->clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
  return status;
}

cl_int shown_status(cl_event event) {
  const cl_int status = true_status(event);
  return has(kByBatch) && status == CL_COMPLETE && state().batches.contains(event) ? CL_RUNNING : status;
}

// A failed command gets no callback.
void call_back() {
  std::deque<Callback>& all = state().callbacks;
  for (auto each = all.begin(); each != all.end();) {
    const cl_int status = shown_status(each->event);
    if (status > each->trigger && has(kLateCallbacks)) return;
    if (status > each->trigger) {
      ++each;
      continue;
    }
    is_in_callback = true;
    if (status >= CL_COMPLETE) each->function(each->event, each->trigger, each->data);
    is_in_callback = false;
    below->clReleaseEvent(each->event);
    each = all.erase(each);
  }
}

void advance() {
  bool is_hardware_busy = false;
  std::erase_if(state().flushed, [&](const std::shared_ptr<Batch>& batch) {
    if (!batch->has_started && !(is_hardware_busy && has(kOneHardwareQueue))) {
      batch->has_started = true;
      below->clSetUserEventStatus(batch->start, CL_COMPLETE);
    }
    bool is_done = batch->has_started;
    for (cl_event event : batch->events) {
      const cl_int status = true_status(event);
      is_done = is_done && status <= CL_COMPLETE;
      is_hardware_busy = is_hardware_busy || status == CL_RUNNING || status == CL_SUBMITTED;
    }
    if (!is_done) return false;
    // The events stay, because PoCL 3.1 goes on using those around a failed one.
    for (cl_event event : batch->events) state().batches.erase(event);
    return batch->is_done = true;
  });
}

std::shared_ptr<Batch> submit(cl_command_queue queue) {
  const auto lock = enter();
  auto batch = state().open.extract(queue);
  if (batch) state().flushed.push_back(batch.mapped());
  advance();
  if (has(kCallbacksOnCaller)) call_back();
  return batch ? batch.mapped() : nullptr;
}

cl_int flush(cl_command_queue queue, bool waits) {
  const std::shared_ptr<Batch> batch = submit(queue);
  const cl_int status = below->clFlush(queue);
  while (waits && batch && (enter(), !batch->is_done)) std::this_thread::sleep_for(std::chrono::microseconds(50));
  return status;
}

// Every such call ends with its wait list and its event.
template <auto kMember, class... Parameters, size_t... kIndex>
cl_int enqueue(cl_command_queue queue, std::tuple<Parameters...> given, std::index_sequence<kIndex...> /*own*/) {
  constexpr size_t kOwn = sizeof...(kIndex);
  const auto lock = enter();
  std::shared_ptr<Batch>& batch = state().open[queue];
  if (!batch) {
    cl_context context = nullptr;
    below->clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(void*), &context, nullptr);
    batch = std::make_shared<Batch>(Batch{below->clCreateUserEvent(context, nullptr), {}});
  }
  std::vector<cl_event> waits(std::get<kOwn + 1>(given), std::get<kOwn + 1>(given) + std::get<kOwn>(given));
  if (has(kLazy | kOneHardwareQueue)) waits.push_back(batch->start);
  cl_event made = nullptr;
  const cl_int status =
      (below->*kMember)(queue, std::get<kIndex>(given)..., waits.size(), waits.empty() ? nullptr : waits.data(), &made);
  if (status != CL_SUCCESS) return status;
  batch->events.push_back(made);
  state().batches[made] = batch;
  if (cl_event* wanted = std::get<kOwn + 2>(given)) below->clRetainEvent(*wanted = made);
  return CL_SUCCESS;
}

template <auto kMember, class... Parameters>
void take_over(cl_int (*&function)(cl_command_queue, Parameters...)) {
  function = [](cl_command_queue queue, Parameters... given) {
    return enqueue<kMember>(queue, std::tuple(given...), std::make_index_sequence<sizeof...(Parameters) - 3>());
  };
}

template <auto... kMembers>
void take_over_all(cl_icd_dispatch& own) {
  (take_over<kMembers>(own.*kMembers), ...);
}

}  // namespace

void install_layer(cl_icd_dispatch& own) {
  using All = cl_icd_dispatch;
  take_over_all<&All::clEnqueueReadBuffer, &All::clEnqueueWriteBuffer, &All::clEnqueueReadBufferRect,
                &All::clEnqueueWriteBufferRect, &All::clEnqueueReadImage, &All::clEnqueueWriteImage,
                &All::clEnqueueCopyBuffer, &All::clEnqueueCopyBufferRect, &All::clEnqueueCopyImage,
                &All::clEnqueueCopyImageToBuffer, &All::clEnqueueCopyBufferToImage, &All::clEnqueueFillBuffer,
                &All::clEnqueueFillImage, &All::clEnqueueNDRangeKernel, &All::clEnqueueTask,
                &All::clEnqueueNativeKernel, &All::clEnqueueMarkerWithWaitList, &All::clEnqueueBarrierWithWaitList,
                &All::clEnqueueMigrateMemObjects, &All::clEnqueueSVMMemcpy, &All::clEnqueueSVMMemFill,
                &All::clEnqueueSVMMap, &All::clEnqueueSVMUnmap>(own);
  own.clFlush = [](cl_command_queue queue) { return flush(queue, has(kBlockingFlush)); };
  own.clFinish = [](cl_command_queue queue) {
    flush(queue, true);
    const cl_int status = below->clFinish(queue);
    // The events of earlier flushes must show their end too.
    return enter(), advance(), status;
  };
  own.clReleaseCommandQueue = [](cl_command_queue queue) {
    return flush(queue, false), below->clReleaseCommandQueue(queue);
  };
  own.clWaitForEvents = [](cl_uint count, const cl_event* events) {
    for (cl_event event : std::vector(events, events + count)) {
      cl_command_queue queue = nullptr;
      below->clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof(void*), &queue, nullptr);
      if (queue != nullptr) flush(queue, false);
    }
    return below->clWaitForEvents(count, events);
  };
  own.clGetEventInfo = [](cl_event event, cl_event_info query, size_t room, void* value, size_t* size) {
    const auto lock = enter();
    const cl_int status = below->clGetEventInfo(event, query, room, value, size);
    if (status == CL_SUCCESS && value != nullptr && query == CL_EVENT_COMMAND_EXECUTION_STATUS)
      *static_cast<cl_int*>(value) = shown_status(event);
    return status;
  };
  own.clSetEventCallback = [](cl_event event, cl_int trigger, decltype(Callback::function) function, void* data) {
    const auto lock = enter();
    state().callbacks.push_back({event, trigger, function, data});
    below->clRetainEvent(event);
    if (has(kCallbacksOnCaller)) call_back();
    return CL_SUCCESS;
  };
  own.clReleaseEvent = [](cl_event event) { return enter(), below->clReleaseEvent(event); };
  own.clSetUserEventStatus = [](cl_event event, cl_int status) {
    return enter(), below->clSetUserEventStatus(event, status);
  };
  own.clGetDeviceInfo = [](cl_device_id device, cl_device_info query, size_t room, void* value, size_t* size) {
    const cl_int status = below->clGetDeviceInfo(device, query, room, value, size);
    if (status == CL_SUCCESS && value != nullptr && query == CL_DEVICE_HOST_UNIFIED_MEMORY && has(kDiscrete))
      *static_cast<cl_bool*>(value) = CL_FALSE;
    return status;
  };
  if (has(kNoUserEvents)) {
    own.clCreateUserEvent = [](cl_context /*context*/, cl_int* status) -> cl_event {
      return *status = CL_OUT_OF_RESOURCES, nullptr;
    };
  }
  std::thread([] {
    for (;; std::this_thread::sleep_for(std::chrono::microseconds(100))) {
      const auto lock = enter();
      advance();
      if (!has(kCallbacksOnCaller)) call_back();
    }
  }).detach();
}
