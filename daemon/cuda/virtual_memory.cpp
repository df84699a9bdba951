#include "daemon/cuda/forms.h"

namespace calrun::worker::cuda {
namespace {

// The ledger's state for a physical allocation.
struct References {
  size_t count;
  Tenant::Charge charge;
};

void own_reference(Client& client, CUmemGenericAllocationHandle handle, Tenant::Charge charge) {
  const Ledger::Key key = Ledger::key_of<Physical>(handle);
  if (const Ledger::Entry* known = client.ledger.find(key)) {
    ++known->as<References>().count;
    return;
  }
  const auto references = std::make_shared<References>(References{1, std::move(charge)});
  const auto release = [handle, references] {
    for (; references->count != 0; --references->count) driver().cuMemRelease(handle);
    return CUDA_SUCCESS;
  };
  client.ledger.add(key, {{}, release, references});
}

void require_reserved(Client& client, CUdeviceptr start, size_t size) {
  const Range* range = client.ranges.find(start);
  require(range != nullptr && range->kind == Range::kReserved);
  client.ranges.check(start, size);
}

}  // namespace

CUresult served::cuMemAddressReserve(Client& client, CUdeviceptr* start, size_t size, size_t alignment,
                                     CUdeviceptr wish, unsigned long long flags) {
  check(driver().cuMemAddressReserve(start, size, alignment, wish, flags));
  const std::shared_ptr<bool> hold(new bool(true), [at = *start, size](const bool* is_reserved) {
    if (*is_reserved) driver().cuMemAddressFree(at, size);
    delete is_reserved;
  });
  client.ranges.add({Range::kReserved, *start, size, hold});
  return CUDA_SUCCESS;
}

CUresult served::cuMemAddressFree(Client& client, CUdeviceptr start, size_t size) {
  const Range& range = client.ranges.starting_at(start, {Range::kReserved});
  check(driver().cuMemAddressFree(start, size));
  *static_cast<bool*>(range.hold.get()) = false;
  client.ranges.erase(start);
  return CUDA_SUCCESS;
}

CUresult served::cuMemCreate(Client& client, CUmemGenericAllocationHandle* handle, size_t size,
                             const CUmemAllocationProp* wanted, unsigned long long flags) {
  const auto properties = for_driver<CUmemAllocationProp>(client, given(wanted));
  const bool is_on_device = wanted->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  Tenant::Charge charge = is_on_device ? client.charge(client.device(wanted->location.id), size) : nullptr;
  check(client.with_all_memory([&] { return driver().cuMemCreate(handle, size, &properties, flags); }));
  own_reference(client, *handle, std::move(charge));
  return CUDA_SUCCESS;
}

CUresult served::cuMemRelease(Client& client, CUmemGenericAllocationHandle handle) {
  const Ledger::Key key = Ledger::key_of<Physical>(handle);
  auto& references = client.ledger.get(key).as<References>().count;
  check(driver().cuMemRelease(handle));
  if (--references == 0) client.ledger.forget(key);
  return CUDA_SUCCESS;
}

CUresult served::cuMemRetainAllocationHandle(Client& client, CUmemGenericAllocationHandle* handle, void* address) {
  require_reserved(client, number_of(address), 1);
  check(driver().cuMemRetainAllocationHandle(handle, address));
  const auto above = client.mappings.upper_bound(number_of(address));
  own_reference(client, *handle, above != client.mappings.begin() ? std::prev(above)->second.charge : nullptr);
  return CUDA_SUCCESS;
}

CUresult served::cuMemMap(Client& client, CUdeviceptr start, size_t size, size_t offset,
                          CUmemGenericAllocationHandle handle, unsigned long long flags) {
  require_reserved(client, start, size);
  check(driver().cuMemMap(start, size, offset, for_driver<Physical>(client, handle), flags));
  client.mappings[start] = {size, client.ledger.get(Ledger::key_of<Physical>(handle)).as<References>().charge};
  return CUDA_SUCCESS;
}

CUresult served::cuMemUnmap(Client& client, CUdeviceptr start, size_t size) {
  require_reserved(client, start, size);
  check(driver().cuMemUnmap(start, size));
  client.mappings.erase(client.mappings.lower_bound(start), client.mappings.lower_bound(start + size));
  return CUDA_SUCCESS;
}

CUresult served::cuMemGetAllocationPropertiesFromHandle(Client& client, CUmemAllocationProp* properties,
                                                        CUmemGenericAllocationHandle handle) {
  check(driver().cuMemGetAllocationPropertiesFromHandle(properties, for_driver<Physical>(client, handle)));
  translate_out(client, properties->location);
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
