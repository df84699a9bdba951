// Shares a CPU driver's SVM with a client. To such a driver the memory is ordinary pages at an address that it knows,
// so the worker can put a segment's pages in their place.

#include <sys/mman.h>
#include <unistd.h>

#include "daemon/opencl/marshallers.h"
#include "protocol/opencl/image_layout.h"

namespace calrun::worker::opencl {

class SvmSlab {
 public:
  SvmSlab(cl_context context, size_t size) : context_(Owned<cl_context>::retained(context)) {
    const auto page = static_cast<size_t>(getpagesize());
    const size_t whole_pages = checked_sum(size, page - 1) / page * page;
    size_t room = checked_sum(whole_pages, page);
    for (const cl_svm_mem_flags atomics : {CL_MEM_SVM_ATOMICS, 0}) {
      if (allocation_ == nullptr)
        allocation_ = driver().clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER | atomics, room, 0);
    }
    require(allocation_ != nullptr, CL_MEM_OBJECT_ALLOCATION_FAILURE);
    void* start = allocation_;
    pages_ = {static_cast<std::byte*>(std::align(page, whole_pages, start, room)), whole_pages};
  }
  SvmSlab(const SvmSlab&) = delete;
  SvmSlab& operator=(const SvmSlab&) = delete;
  ~SvmSlab() {
    // The driver's allocator must get private pages back, or else keep none.
    if (mmap(pages_.data(), pages_.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
        MAP_FAILED) {
      driver().clSVMFree(context_.get(), allocation_);
    }
  }

  std::span<std::byte> pages() const { return pages_; }

  void take_pages_of(std::span<std::byte> segment) {
    if (segment.size() > pages_.size()) throw ProtocolError("a segment is larger than its reservation");
    // An old size of zero makes a second mapping of the same pages.
    require(mremap(segment.data(), 0, segment.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages_.data()) != MAP_FAILED,
            CL_OUT_OF_HOST_MEMORY);
  }

 private:
  Owned<cl_context> context_;
  void* allocation_ = nullptr;
  std::span<std::byte> pages_;
};

void before::clEnqueueSVMMemFill(Client& client, void* start, size_t size) { client.check_svm(start, size); }
void before::clEnqueueMemFillINTEL(Client& client, void* start, size_t size) { client.check_svm(start, size); }
void before::clEnqueueMigrateMemINTEL(Client& client, const void* start, size_t size) { client.check_svm(start, size); }
void before::clEnqueueMemAdviseINTEL(Client& client, const void* start, size_t size) { client.check_svm(start, size); }
void before::clEnqueueSVMMap(Client& client, void* start, size_t size) { client.check_svm(start, size); }
void before::clEnqueueSVMUnmap(Client& client, void* start) { client.check_svm(start); }
void before::clCommandSVMMemFillKHR(Client& client, void* start, size_t size) { client.check_svm(start, size); }

void before::clCommandSVMMemcpyKHR(Client& client, void* to, const void* from, size_t size) {
  client.check_svm(to, size);
  client.check_svm(from, size);
}

int32_t handlers::TrySvm(Client& client, Request& request) {
  Call call(client, request);
  auto* context = call.get_handle<cl_context>();
  const auto flags = call.get_value<cl_svm_mem_flags>();
  const auto size = call.get_value<size_t>();
  void* allocation = driver().clSVMAlloc(context, flags, size, call.get_value<cl_uint>());
  require(allocation != nullptr, CL_INVALID_VALUE);
  driver().clSVMFree(context, allocation);
  return CL_SUCCESS;
}

int32_t handlers::TryUsm(Client& client, Request& request) {
  Call call(client, request);
  auto* context = call.get_handle<cl_context>();
  auto* device = call.get_optional_handle<cl_device_id>();
  auto properties = call.get_properties<cl_mem_properties_intel>();
  const auto type = call.get_value<cl_unified_shared_memory_type_intel>();
  const auto alignment = call.get_value<cl_uint>();
  const auto size = call.get_value<size_t>();
  const Driver& cl = driver();
  cl_int status = CL_SUCCESS;
  const auto on_device = type == CL_MEM_TYPE_DEVICE_INTEL ? cl.clDeviceMemAllocINTEL : cl.clSharedMemAllocINTEL;
  void* allocation = type == CL_MEM_TYPE_HOST_INTEL
                         ? cl.clHostMemAllocINTEL(context, properties, size, alignment, &status)
                         : on_device(context, device, properties, size, alignment, &status);
  if (allocation != nullptr) cl.clMemFreeINTEL(context, allocation);
  return status;
}

int32_t handlers::CountSvm(Client& client, Request& request) {
  Call call(client, request);
  const ObjectKey key{kSvmAllocation, call.get_value<uint64_t>()};
  client.objects.erase(key);
  if (auto* context = call.get_optional_handle<cl_context>()) {
    Tenant::Charge charge =
        client.tenant.charge(client.shared_device(context), call.get_value<size_t>(), CL_MEM_OBJECT_ALLOCATION_FAILURE);
    client.objects.own(key, {}).charge = std::move(charge);
  }
  return CL_SUCCESS;
}

int32_t handlers::ReserveSvm(Client& client, Request& request) {
  auto* context = Call(client, request).get_handle<cl_context>();
  if (client.reserved_svm().size() >= kMostSvmTries) client.reserved_svm().clear();
  const auto& slab = client.reserved_svm().emplace_back(std::make_shared<SvmSlab>(context, request.in.get<size_t>()));
  request.out.put(reinterpret_cast<uintptr_t>(slab->pages().data()));
  return CL_SUCCESS;
}

int32_t handlers::ShareSvm(Client& client, Request& request) {
  const auto whole = request.in.get<BlockRef>();
  const auto reserved = std::exchange(client.reserved_svm(), {});
  if (reserved.empty() || whole.segment == 0 || whole.offset != 0)
    throw ProtocolError("nothing is reserved for that segment");
  const std::shared_ptr<SvmSlab>& slab = reserved.back();
  slab->take_pages_of(request.segments.resolve(whole).bytes);
  request.segments.replace(whole.segment, {slab, slab->pages().first(whole.size)});
  client.add_svm(slab, slab->pages());
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
