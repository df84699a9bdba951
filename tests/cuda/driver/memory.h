#pragma once

#include <optional>
#include <span>

#include "tests/cuda/driver/contexts.h"

namespace calrun::test_driver {

constexpr size_t kPageSize = 4096;
constexpr size_t kGranularity = 2 << 20;

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline std::byte* pointer_to(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

// Anonymous pages, unmapped with the last reference.
std::shared_ptr<std::byte> map_pages(size_t size, int protection, size_t alignment = kPageSize);
// Where device memory really is. It starts out with rubbish in it.
std::shared_ptr<std::byte> new_backing(size_t size);

// Bytes taken from a device.
class Charge {
 public:
  explicit Charge(Device& device) : device_(device) {}
  Charge(const Charge&) = delete;
  ~Charge() { resize(0); }

  // Throws if the device has no room.
  void resize(size_t size);
  size_t size() const { return size_; }

 private:
  Device& device_;
  size_t size_ = 0;
};

// By device ordinal. A device that is missing has no access.
using AccessMap = std::map<CUdevice, CUmemAccess_flags>;
void grant_access(AccessMap& access, const CUmemAccessDesc* grants, size_t count);
Device& device_at(const CUmemLocation& location);

struct Pool;

struct ManagedPage {
  bool read_mostly = false;
  CUmemLocation preferred{};
  CUmemLocation last_prefetch{};
  // One bit a device, from bit 1. Bit 0 is the host.
  uint64_t accessed_by = 0;
};

// A range of the unified address space.
struct Region : Object {
  enum class Kind { kDevice, kModuleOrArray, kPooled, kMapped, kPinned, kRegistered, kManaged };

  void retire() override;

  bool is_host() const { return kind == Kind::kPinned || kind == Kind::kRegistered; }
  bool holds(CUdeviceptr address) const { return address - base < size; }
  CUmemAccess_flags access_from(const Context& context) const;

  Kind kind = Kind::kDevice;
  CUdeviceptr base = 0;
  size_t size = 0;
  Device* device = nullptr;
  std::shared_ptr<std::byte> addresses;
  // The same as `addresses` for the kinds that the host can read.
  std::shared_ptr<std::byte> backing;
  std::optional<Charge> charge;
  unsigned host_flags = 0;
  bool sync_memops = false;

  // kMapped, and the allocations of graphs.
  AccessMap access;
  // kMapped.
  std::shared_ptr<Object> physical;
  CUdeviceptr reservation_base = 0;
  size_t reservation_size = 0;
  // kManaged.
  std::vector<ManagedPage> pages;
  // kPooled. A graph's allocation keeps its address while it is not allocated.
  std::shared_ptr<Pool> pool;
  bool allocated = true;
  // Allocation nodes, and frees that their streams have not reached.
  int keepers = 0;
};

// Not yet published.
std::shared_ptr<Region> new_region(Region::Kind kind, size_t size, Device& device);
void publish_region(const std::shared_ptr<Region>& region, Context* owner, Counted counted);
// Null for pageable memory.
std::shared_ptr<Region> region_at(CUdeviceptr address);
// Throws unless the whole range is known to the driver. It may span adjacent cuMemMap mappings.
std::shared_ptr<Region> region_holding(CUdeviceptr address, size_t size);

enum class Access { kRead, kWrite };

// Device work's view of memory. The lock is released for as long as it exists. A wild address throws.
class Window {
 public:
  // Without a context it sees as a copy engine does, which needs no peer access.
  explicit Window(const Context* context = nullptr) : context_(context) {}

  // From the address to the end of its region.
  std::span<std::byte> from(CUdeviceptr address, Access access);
  std::byte* at(CUdeviceptr address, size_t size, Access access);

 private:
  struct Pane {
    std::shared_ptr<Region> region;
    bool writable;
  };

  const Context* context_;
  std::vector<Pane> panes_;
  // Last, so that the regions are let go with the lock held.
  Unlocked unlocked_;
};

// In pools.cpp.
void release_unused_pool_memory();
CUmemoryPool pool_handle(const Region& region);
CUmemAccess_flags pool_access(const Region& region, CUdevice device);
struct Stream;
// With a stream, the memory stays until that has got so far.
void free_pooled(const std::shared_ptr<Region>& region, Stream* stream);
void allocate_pooled(Region& region);

struct Array : ObjectWith<CUarray> {
  void retire() override { destroy(*region); }

  size_t pitch() const { return shape.Width * element_size; }
  size_t rows() const { return std::max<size_t>(shape.Height, 1); }
  size_t slices() const { return std::max<size_t>(shape.Depth, 1); }

  CUDA_ARRAY3D_DESCRIPTOR shape{};
  size_t element_size = 0;
  std::shared_ptr<Region> region;
};

struct MipmappedArray : ObjectWith<CUmipmappedArray> {
  void retire() override;

  std::vector<std::shared_ptr<Array>> levels;
};

size_t element_size(CUarray_format format, unsigned channels);

}  // namespace calrun::test_driver
