#pragma once

#include <optional>

#include "tests/level_zero/driver/devices.h"

namespace calrun::ze_test {

constexpr size_t kHostPage = 4096;
constexpr size_t kDevicePage = 64 << 10;

// Mapped pages. They start out inaccessible.
class Pages {
 public:
  Pages(size_t size, size_t alignment, bool shareable, const void* hint = nullptr);
  // One private page with no gap beside it, so that the kernel merges it with its like.
  Pages();
  Pages(const Pages&) = delete;
  ~Pages();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  size_t size_;
};

// Makes shareable pages appear at a second address, in place of what is there.
void map_again(std::byte* source, size_t size, const void* destination);

enum class Origin : uint8_t { kAllocated, kAdopted, kImported, kOpened, kExternal, kReserved, kVariable };

struct Allocation : Object, std::enable_shared_from_this<Allocation> {
  std::shared_ptr<Context> context;
  const Device* device = nullptr;
  ze_memory_type_t type = ZE_MEMORY_TYPE_DEVICE;
  Origin origin = Origin::kAllocated;
  std::byte* base = nullptr;
  size_t size = 0;
  std::optional<Pages> pages;
  std::optional<Charge> charge;
  // For a reservation: the offsets of the pages that are mapped.
  std::map<size_t, ze_memory_access_attribute_t> mapped;
  // How many running commands use it.
  int users = 0;
  int file = -1;

  ~Allocation() override;
  bool is_on_device() const;
  // To the device, if it is shared memory on a card.
  void migrate() const;

  bool is_callers() const { return origin == Origin::kAdopted || origin == Origin::kImported; }
  size_t offset_of(const void* pointer) const { return static_cast<const std::byte*>(pointer) - base; }
  // Sets the protection of device memory, which is open only while it has users.
  void protect() const;
};

std::shared_ptr<Allocation> new_allocation(const std::shared_ptr<Context>& context, const Device* device,
                                           ze_memory_type_t type, Origin origin, size_t size, size_t alignment,
                                           const void* hint = nullptr);
void remove_allocation(Allocation& allocation);
// Null unless the pointer lies in a live allocation of that context.
std::shared_ptr<Allocation> find_allocation(const Context& context, const void* pointer);
std::shared_ptr<Allocation> require_allocation(const Context& context, const void* pointer, size_t size);
void finish_deferred_frees(Context& context);

// Memory that a command touches. It does not keep the allocation, so a free that comes too early is caught.
struct Use {
  std::weak_ptr<Allocation> allocation;
  size_t offset = 0;
  // Zero for a kernel's pointer, whose reach is unknown.
  size_t size = 0;
  bool writes = false;
};

// Adds the range to the uses, unless it is ordinary host memory.
void add_use(std::vector<Use>& uses, const Context& context, const void* pointer, size_t size, bool writes);
// The allocations that a kernel may reach without being given them.
void add_indirect_uses(std::vector<Use>& uses, const Context& context, ze_kernel_indirect_access_flags_t flags);

// Opens device memory for as long as a command runs. Fails if some of it has gone.
class Window {
 public:
  explicit Window(const std::vector<Use>& uses);
  Window(const Window&) = delete;
  ~Window();

 private:
  std::vector<std::shared_ptr<Allocation>> open_;
};

// The descriptor that other processes can open. The allocation keeps it.
int file_of(Allocation& allocation);
void* open_file(const std::shared_ptr<Context>& context, ze_device_handle_t device, int file, Origin origin);

void zeMemGetIpcHandle(ze_context_handle_t handle, const void* pointer, ze_ipc_mem_handle_t* out);
void zeMemOpenIpcHandle(ze_context_handle_t handle, ze_device_handle_t device, ze_ipc_mem_handle_t ipc,
                        ze_ipc_memory_flags_t flags, void** out);

}  // namespace calrun::ze_test
