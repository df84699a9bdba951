#pragma once

// Just enough scaffolding for test programs to be ordinary Level Zero programs.

#include <array>
#include <functional>
#include <optional>
#include <string_view>

#include "tests/level_zero/support/calls.h"

namespace calrun::test::ze {

using Bytes = std::vector<uint8_t>;
using Ints = std::vector<int>;
using Devices = std::vector<ze_device_handle_t>;

// Time-outs, in nanoseconds. kPatience only turns a hang into a failure.
inline constexpr uint64_t kPatience = 60'000'000'000;
inline constexpr uint64_t kForever = UINT64_MAX;

// The size of a new kernel's groups, in one dimension.
inline constexpr uint32_t kGroupSize = 32;

// Ordinary memory is the C library's, of which the driver has not been told.
enum class Kind { kDevice, kHost, kShared, kOrdinary };
const char* name_of(Kind kind);

// The first driver that has a device. It initialises Level Zero.
ze_driver_handle_t first_driver();
Devices devices_of(ze_driver_handle_t driver);
Devices sub_devices_of(ze_device_handle_t device);
ze_device_properties_t properties_of(ze_device_handle_t device);
std::vector<ze_command_queue_group_properties_t> queue_groups_of(ze_device_handle_t device);
// The first queue group that has all the `wanted` flags and none of the `unwanted`.
std::optional<uint32_t> find_group(ze_device_handle_t device, uint32_t wanted, uint32_t unwanted = 0);
bool has_extension(ze_driver_handle_t driver, std::string_view name);

// Modules, such as "basic.spv", lie in kernels/ beside the executable.
bool has_module_file(const std::string& name);
Bytes read_module_file(const std::string& name);
// It points into `code`.
ze_module_desc_t describe_module(const Bytes& code, ze_module_format_t format = ZE_MODULE_FORMAT_IL_SPIRV);

// `count` values that rise by one from `first`.
Ints pattern(size_t count, int first = 0);
// Bytes with no short period, which differ by `seed`.
Bytes noise(size_t size, unsigned seed = 0);

// Whether the test driver or Intel's is mapped into this process.
bool has_driver_loaded();

// The arguments' types must be those of the kernel's parameters.
template <class... Arguments>
void set_arguments(ze_kernel_handle_t kernel, const Arguments&... arguments) {
  uint32_t index = 0;
  (ok(zeKernelSetArgumentValue(kernel, index++, sizeof(Arguments), &arguments)), ...);
}

// The event that a command signals, and the one that it waits for. Only these and barriers order a list's commands.
struct Order {
  ze_event_handle_t signal = nullptr;
  ze_event_handle_t after = nullptr;

  uint32_t waits() const { return after == nullptr ? 0 : 1; }
  ze_event_handle_t* wait_list() { return after == nullptr ? nullptr : &after; }
};

void append_barrier(ze_command_list_handle_t list, Order order = {});
void append_copy(ze_command_list_handle_t list, void* to, const void* from, size_t size, Order order = {});
void append_launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel, ze_group_count_t groups, Order order = {});
void execute(ze_command_queue_handle_t queue, ze_command_list_handle_t list, ze_fence_handle_t fence = nullptr);
// Closes the list first.
void submit(ze_command_queue_handle_t queue, ze_command_list_handle_t list, ze_fence_handle_t fence = nullptr);
void wait_for(ze_command_queue_handle_t queue);
void wait_for(ze_event_handle_t event);
void wait_for(ze_fence_handle_t fence);

// A device with a context, an asynchronous compute queue and an open list. It destroys whatever was made through it.
class Compute {
 public:
  // By default the first device, and a context of its own.
  explicit Compute(ze_device_handle_t chosen = nullptr, ze_context_handle_t borrowed = nullptr);
  Compute(const Compute&) = delete;
  Compute& operator=(const Compute&) = delete;
  ~Compute();

  // Opens the gates, waits for the queues, and cleans up. Returns the first failure.
  ze_result_t release();
  // The last deferred runs first.
  void defer(std::function<ze_result_t()> clean_up);
  template <class Handle>
  Handle keep(Handle handle, ze_result_t (*destroy)(Handle)) {
    defer([=] { return destroy(handle); });
    return handle;
  }

  // For an asynchronous queue on the group's first engine, which by default is the compute group's.
  ze_command_queue_desc_t describe_queue(std::optional<uint32_t> group = {}) const;
  ze_command_queue_handle_t make_queue(const ze_command_queue_desc_t& description);
  ze_command_list_handle_t make_list(std::optional<uint32_t> group = {});
  ze_command_list_handle_t make_immediate_list(ze_command_queue_mode_t mode, std::optional<uint32_t> group = {});
  ze_fence_handle_t make_fence(ze_fence_flags_t flags = 0);
  ze_event_pool_handle_t make_pool(uint32_t count, ze_event_pool_flags_t flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE);
  // Its signal makes earlier writes visible to the host, and a wait for it sees the host's writes.
  ze_event_handle_t make_event(ze_event_pool_handle_t pool, uint32_t index);
  ze_event_handle_t make_event() { return make_event(make_pool(1), 0); }
  // An event that holds work back until the host signals it.
  ze_event_handle_t make_gate();
  ze_module_handle_t make_module(const ze_module_desc_t& description);
  ze_module_handle_t load_module(const std::string& name);
  ze_kernel_handle_t make_kernel(ze_module_handle_t module, const char* name);

  // The caller frees what it gets. `kind` is not kOrdinary.
  ze_result_t try_allocate(Kind kind, size_t size, size_t alignment, void** memory) const;
  template <class T = int>
  T* allocate(Kind kind, size_t count) {
    return static_cast<T*>(allocate_bytes(kind, count * sizeof(T)));
  }
  template <class T>
  T* allocate_with(Kind kind, const std::vector<T>& values) {
    T* memory = allocate<T>(kind, values.size());
    if (kind == Kind::kDevice) {
      copy_now(memory, values.data(), values.size() * sizeof(T));
    } else {
      std::copy(values.begin(), values.end(), memory);
    }
    return memory;
  }

  // Through `queue`, with a list of its own.
  void copy_now(void* to, const void* from, size_t size) const;
  template <class T>
  std::vector<T> fetch(const T* from, size_t count) const {
    std::vector<T> values(count);
    copy_now(values.data(), from, count * sizeof(T));
    return values;
  }
  // Submits `list`, waits for `queue`, and resets the list.
  void run() const;

  ze_driver_handle_t driver;
  ze_device_handle_t device;
  ze_context_handle_t context;
  uint32_t compute_group;
  ze_command_queue_handle_t queue = nullptr;
  ze_command_list_handle_t list = nullptr;

 private:
  void* allocate_bytes(Kind kind, size_t size);

  ze_command_list_handle_t copy_list_ = nullptr;
  std::vector<ze_event_handle_t> gates_;
  std::vector<ze_command_queue_handle_t> queues_;
  std::vector<std::function<ze_result_t()>> deferred_;
};

}  // namespace calrun::test::ze
