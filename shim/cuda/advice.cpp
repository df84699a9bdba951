// Managed memory stays on the host, so advice and prefetches, which the API makes hints, move nothing. They are checked
// and remembered.

#include "shim/cuda/advice.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "protocol/base/rounding.h"
#include "shim/core/per_process.h"
#include "shim/cuda/host_memory.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

struct Advice {
  static constexpr CUmemLocation kNowhere{CU_MEM_LOCATION_TYPE_INVALID, CU_DEVICE_INVALID};

  bool is_read_mostly = false;
  CUmemLocation preferred = kNowhere;
  CUmemLocation prefetched = kNowhere;
  std::set<CUdevice> accessed_by;
};

class AdviceMap {
 public:
  // Visits the advice on each run of the pages that hold these bytes.
  template <class Visit>
  void for_each(CUdeviceptr start, size_t size, const Visit& visit) {
    const auto page = static_cast<size_t>(getpagesize());
    const std::lock_guard lock(mutex_);
    const auto end = split_at(rounded_up(start + size, page));
    for (auto run = split_at(start / page * page); run != end; ++run) visit(run->second);
  }

 private:
  std::map<CUdeviceptr, Advice>::iterator split_at(CUdeviceptr address) {
    return runs_.try_emplace(address, std::prev(runs_.upper_bound(address))->second).first;
  }

  std::mutex mutex_;
  // Each holds up to the next.
  std::map<CUdeviceptr, Advice> runs_{{0, {}}};
};

template <class Visit>
void for_each_advice(CUdeviceptr start, size_t size, const Visit& visit) {
  const std::optional<HostRange> range = HostMemory::get().find(start);
  require(size != 0 && range && range->kind == HostRange::kManaged && range->holds(start, size));
  per_process<AdviceMap>().for_each(start, size, visit);
}

CUmemLocation location_of(CUdevice device) {
  return {device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE, device};
}

CUdevice device_of(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE || location.type == CU_MEM_LOCATION_TYPE_INVALID ? location.id
                                                                                                       : CU_DEVICE_CPU;
}

CUmemLocation checked(CUmemLocation location) {
  require(location.type >= CU_MEM_LOCATION_TYPE_DEVICE && location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT);
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) Contexts::get().primary(location.id);
  return location;
}

void require_stream(CUstream stream) {
  unsigned flags = 0;
  check(forward::cuStreamGetFlags(stream, &flags));
}

// What all the pages agree on.
Advice common_advice(CUdeviceptr start, size_t size) {
  std::optional<Advice> common;
  for_each_advice(start, size, [&](const Advice& advice) {
    if (!common) common = advice;
    common->is_read_mostly = common->is_read_mostly && advice.is_read_mostly;
    for (const auto place : {&Advice::preferred, &Advice::prefetched}) {
      if ((*common.*place).type != (advice.*place).type || (*common.*place).id != (advice.*place).id)
        *common.*place = Advice::kNowhere;
    }
    std::erase_if(common->accessed_by, [&](CUdevice device) { return !advice.accessed_by.contains(device); });
  });
  return *common;
}

int attribute_of(const Advice& advice, CUmem_range_attribute attribute) {
  switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
      return advice.is_read_mostly ? 1 : 0;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
      return device_of(advice.preferred);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE:
      return advice.preferred.type;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
      return advice.preferred.id;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
      return device_of(advice.prefetched);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE:
      return advice.prefetched.type;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
      return advice.prefetched.id;
    default:
      throw Failure(CUDA_ERROR_INVALID_VALUE);
  }
}

}  // namespace

void forget_advice(CUdeviceptr start, size_t size) {
  per_process<AdviceMap>().for_each(start, size, [](Advice& advice) { advice = {}; });
}

CUresult manual::cuMemAdvise_v2(CUdeviceptr start, size_t size, CUmem_advise what, CUmemLocation location) {
  require(what >= CU_MEM_ADVISE_SET_READ_MOSTLY && what <= CU_MEM_ADVISE_UNSET_ACCESSED_BY);
  if (what == CU_MEM_ADVISE_SET_PREFERRED_LOCATION || what >= CU_MEM_ADVISE_SET_ACCESSED_BY) checked(location);
  for_each_advice(start, size, [&](Advice& advice) {
    if (what <= CU_MEM_ADVISE_UNSET_READ_MOSTLY) advice.is_read_mostly = what == CU_MEM_ADVISE_SET_READ_MOSTLY;
    if (what == CU_MEM_ADVISE_SET_PREFERRED_LOCATION) advice.preferred = location;
    if (what == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION) advice.preferred = Advice::kNowhere;
    if (what == CU_MEM_ADVISE_SET_ACCESSED_BY) advice.accessed_by.insert(device_of(location));
    if (what == CU_MEM_ADVISE_UNSET_ACCESSED_BY) advice.accessed_by.erase(device_of(location));
  });
  return CUDA_SUCCESS;
}

CUresult manual::cuMemAdvise(CUdeviceptr start, size_t size, CUmem_advise what, CUdevice device) {
  return manual::cuMemAdvise_v2(start, size, what, location_of(device));
}

CUresult manual::cuMemPrefetchAsync_v2(CUdeviceptr start, size_t size, CUmemLocation location, unsigned flags,
                                       CUstream stream) {
  require(flags == 0);
  require_stream(stream);
  for_each_advice(start, size, [target = checked(location)](Advice& advice) { advice.prefetched = target; });
  return CUDA_SUCCESS;
}

CUresult manual::cuMemPrefetchAsync(CUdeviceptr start, size_t size, CUdevice device, CUstream stream) {
  return manual::cuMemPrefetchAsync_v2(start, size, location_of(device), 0, stream);
}

CUresult manual::cuMemPrefetchBatchAsync(CUdeviceptr* starts, size_t* sizes, size_t count, CUmemLocation* locations,
                                         size_t* firsts, size_t location_count, unsigned long long flags,
                                         CUstream stream) {
  require(starts != nullptr && sizes != nullptr && locations != nullptr && flags == 0 && location_count != 0 &&
          given(firsts) == 0 && !is_legacy_stream(Thread::get().resolve(stream)));
  for (size_t i = 0; i < count; ++i) {
    const size_t chosen = std::upper_bound(firsts, firsts + location_count, i) - firsts - 1;
    check(manual::cuMemPrefetchAsync_v2(starts[i], sizes[i], locations[chosen], 0, stream));
  }
  return CUDA_SUCCESS;
}

// Every stream, and the host, can reach the memory at all times.
CUresult manual::cuStreamAttachMemAsync(CUstream stream, CUdeviceptr start, size_t size, unsigned flags) {
  require_stream(stream);
  const std::optional<HostRange> range = HostMemory::get().find(start);
  require(range && range->kind == HostRange::kManaged && range->start == start && (size == 0 || size == range->size));
  require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
          (flags == CU_MEM_ATTACH_SINGLE && !is_legacy_stream(Thread::get().resolve(stream))));
  return CUDA_SUCCESS;
}

CUresult manual::cuMemRangeGetAttribute(void* data, size_t room, CUmem_range_attribute attribute, CUdeviceptr start,
                                        size_t size) {
  const Advice advice = common_advice(start, size);
  require(data != nullptr && room != 0 && room % sizeof(int) == 0);
  const std::span values(static_cast<int*>(data), room / sizeof(int));
  if (attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
    std::fill(values.begin(), values.end(), CU_DEVICE_INVALID);
    std::copy_n(advice.accessed_by.begin(), std::min(advice.accessed_by.size(), values.size()), values.begin());
  } else {
    require(values.size() == 1);
    values.front() = attribute_of(advice, attribute);
  }
  return CUDA_SUCCESS;
}

CUresult manual::cuMemRangeGetAttributes(void** data, size_t* rooms, CUmem_range_attribute* attributes, size_t count,
                                         CUdeviceptr start, size_t size) {
  require(data != nullptr && rooms != nullptr && attributes != nullptr && count != 0);
  for (size_t i = 0; i < count; ++i)
    check(manual::cuMemRangeGetAttribute(data[i], rooms[i], attributes[i], start, size));
  return CUDA_SUCCESS;
}

}  // namespace calrun::shim::cuda
