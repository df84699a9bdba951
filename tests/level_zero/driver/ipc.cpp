// IPC handles and external memory. As in Intel's driver, a handle begins with a descriptor of the process that has it.

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>

#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

struct IpcContents {
  uint64_t file;
  uint32_t pool_flags = 0;
  uint32_t pool_capacity = 0;
  std::array<char, 48> unused{};
};

int new_file(size_t size) {
  const int file = memfd_create("ze_test", MFD_CLOEXEC);
  require(file >= 0 && ftruncate(file, static_cast<off_t>(size)) == 0, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  return file;
}

size_t size_of_file(int file) {
  struct stat facts {};
  require(fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_size > 0);
  return facts.st_size;
}

void* map_file(int file, size_t size, void* at = nullptr) {
  void* pages = mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0), file, 0);
  require(pages != MAP_FAILED);
  return pages;
}

}  // namespace

int file_of(Allocation& allocation) {
  require(allocation.type == ZE_MEMORY_TYPE_DEVICE &&
          (allocation.origin == Origin::kAllocated || allocation.mapped.size() * kDevicePage == allocation.size));
  wait_until(allocation.context->progress, kForever, [&] { return allocation.file >= 0 || allocation.users == 0; });
  if (allocation.file >= 0) return allocation.file;
  const Window window({{allocation.weak_from_this()}});
  allocation.file = new_file(allocation.size);
  require(pwrite(allocation.file, allocation.base, allocation.size, 0) == static_cast<ssize_t>(allocation.size),
          ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  map_file(allocation.file, allocation.size, allocation.base);
  return allocation.file;
}

void* open_file(const std::shared_ptr<Context>& context, ze_device_handle_t device, int file, Origin origin) {
  const auto opened =
      new_allocation(context, &context->device(device), ZE_MEMORY_TYPE_DEVICE, origin, size_of_file(file), 0);
  count_objects(1);
  map_file(file, opened->size, opened->base);
  opened->protect();
  return opened->base;
}

void EventPool::share_flags(int given_file) {
  if (given_file < 0) file = new_file(capacity);
  require(given_file < 0 || (capacity != 0 && capacity <= size_of_file(given_file)));
  shared_flags = {static_cast<std::atomic<bool>*>(map_file(given_file < 0 ? file : given_file, capacity)),
                  [size = capacity](void* pages) { munmap(pages, size); }};
}

EventPool::~EventPool() {
  if (file >= 0) close(file);
}

void zeMemGetIpcHandle(ze_context_handle_t handle, const void* pointer, ze_ipc_mem_handle_t* out) {
  const auto allocation = require_allocation(*lookup<Context>(handle), pointer, 0);
  *out = std::bit_cast<ze_ipc_mem_handle_t>(IpcContents{static_cast<uint64_t>(file_of(*allocation))});
}

void zeMemOpenIpcHandle(ze_context_handle_t handle, ze_device_handle_t device, ze_ipc_mem_handle_t ipc,
                        ze_ipc_memory_flags_t, void** out) {
  *out = open_file(lookup<Context>(handle), device, static_cast<int>(std::bit_cast<IpcContents>(ipc).file),
                   Origin::kOpened);
}

void zeEventPoolGetIpcHandle(ze_event_pool_handle_t handle, ze_ipc_event_pool_handle_t* out) {
  const auto pool = lookup<EventPool>(handle);
  require(pool->file >= 0, ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
  *out = std::bit_cast<ze_ipc_event_pool_handle_t>(
      IpcContents{static_cast<uint64_t>(pool->file), pool->flags, pool->capacity});
}

void zeEventPoolOpenIpcHandle(ze_context_handle_t context, ze_ipc_event_pool_handle_t ipc,
                              ze_event_pool_handle_t* out) {
  const auto contents = std::bit_cast<IpcContents>(ipc);
  const auto pool = std::make_shared<EventPool>();
  pool->context = lookup<Context>(context);
  require(static_cast<int>(contents.file) >= 0);
  // Some programs pass on the descriptor alone.
  const bool is_whole = contents.pool_capacity != 0;
  pool->flags = is_whole ? contents.pool_flags : ZE_EVENT_POOL_FLAG_IPC | ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
  pool->capacity = is_whole ? contents.pool_capacity : size_of_file(static_cast<int>(contents.file));
  pool->share_flags(static_cast<int>(contents.file));
  pool->opened = true;
  *out = publish(pool);
}

}  // namespace calrun::ze_test
