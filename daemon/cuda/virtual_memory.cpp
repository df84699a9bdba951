#include "daemon/cuda/marshallers.h"

namespace calrun::worker::cuda {
namespace {

// The state of a physical allocation is how many references the client has.
void own_reference(Client& client, CUmemGenericAllocationHandle handle, Tenant::Charge charge) {
  const ObjectKey key = key_of<Physical>(handle);
  if (const Object* known = client.objects.find(key)) {
    ++known->as<size_t>();
    return;
  }
  const auto references = std::make_shared<size_t>(1);
  const auto release = [handle, references] {
    for (; *references != 0; --*references) driver().cuMemRelease(handle);
    return CUDA_SUCCESS;
  };
  client.objects.own(key, release, references).charge = std::move(charge);
}

void require_reserved(Client& client, CUdeviceptr start, size_t size) {
  const Range* range = client.objects.range_at(start);
  require(range != nullptr && range->kind == Range::kReserved);
  client.objects.check_range(start, size);
}

}  // namespace

CUresult custom::cuMemAddressReserve(Client& client, CUdeviceptr* start, size_t size, size_t alignment,
                                     CUdeviceptr wish, unsigned long long flags) {
  check(driver().cuMemAddressReserve(start, size, alignment, wish, flags));
  const auto range = std::make_shared<Range>(Range::kReserved, *start, size);
  range->release = [at = *start, size] { return driver().cuMemAddressFree(at, size); };
  client.add_range(range);
  return CUDA_SUCCESS;
}

CUresult custom::cuMemAddressFree(Client& client, CUdeviceptr start, size_t size) {
  client.objects.destroy(client.objects.range_from(start, {Range::kReserved}).key,
                         [&] { return driver().cuMemAddressFree(start, size); });
  return CUDA_SUCCESS;
}

CUresult custom::cuMemCreate(Client& client, CUmemGenericAllocationHandle* handle, size_t size,
                             const CUmemAllocationProp* wanted, unsigned long long flags) {
  const auto properties = for_driver<CUmemAllocationProp>(client, given(wanted));
  const bool is_on_device = wanted->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  Tenant::Charge charge = is_on_device ? client.charge(client.device(wanted->location.id), size) : nullptr;
  check(client.with_all_memory([&] { return driver().cuMemCreate(handle, size, &properties, flags); }));
  own_reference(client, *handle, std::move(charge));
  return CUDA_SUCCESS;
}

CUresult custom::cuMemRelease(Client& client, CUmemGenericAllocationHandle handle) {
  const ObjectKey key = key_of<Physical>(handle);
  auto& references = client.objects.get(key).as<size_t>();
  check(driver().cuMemRelease(handle));
  if (--references == 0) client.objects.forget(key);
  return CUDA_SUCCESS;
}

CUresult custom::cuMemRetainAllocationHandle(Client& client, CUmemGenericAllocationHandle* handle, void* address) {
  require_reserved(client, number_of(address), 1);
  check(driver().cuMemRetainAllocationHandle(handle, address));
  const Range* mapping = client.objects.mapping_at(number_of(address));
  own_reference(client, *handle, mapping != nullptr ? mapping->charge : nullptr);
  return CUDA_SUCCESS;
}

CUresult custom::cuMemMap(Client& client, CUdeviceptr start, size_t size, size_t offset,
                          CUmemGenericAllocationHandle handle, unsigned long long flags) {
  require_reserved(client, start, size);
  check(driver().cuMemMap(start, size, offset, for_driver<Physical>(client, handle), flags));
  const auto mapping = std::make_shared<Range>(Range::kMapped, start, size);
  mapping->release = [start, size] { return driver().cuMemUnmap(start, size); };
  // The memory lasts as long as it is mapped.
  mapping->charge = client.objects.get(key_of<Physical>(handle)).charge;
  client.objects.add_range(mapping);
  return CUDA_SUCCESS;
}

CUresult custom::cuMemUnmap(Client& client, CUdeviceptr start, size_t size) {
  require_reserved(client, start, size);
  check(blocking([&] { return driver().cuMemUnmap(start, size); }));
  client.objects.forget_mappings(start, size);
  return CUDA_SUCCESS;
}

CUresult custom::cuMemGetAllocationPropertiesFromHandle(Client& client, CUmemAllocationProp* properties,
                                                        CUmemGenericAllocationHandle handle) {
  check(driver().cuMemGetAllocationPropertiesFromHandle(properties, for_driver<Physical>(client, handle)));
  translate_out(client, properties->location);
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
