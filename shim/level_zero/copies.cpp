// Commands that name memory, which may be the application's own.

#include <algorithm>
#include <bit>

#include "shim/level_zero/host_steps.h"
#include "shim/level_zero/marshallers.h"
#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {
namespace {

bool is_reachable(const void* start, size_t size) { return Memory::get().is_reachable(start, size); }

std::byte* offset(const void* start, size_t distance) {
  return static_cast<std::byte*>(const_cast<void*>(start)) + distance;
}

// A depth of zero means two dimensions.
HostRegion region_at(const void* base, const ze_copy_region_t& region, uint32_t pitch, uint32_t slice_pitch) {
  const size_t slices = region.depth != 0 ? size_t{region.originZ} * slice_pitch : 0;
  return {offset(base, slices + size_t{region.originY} * pitch + region.originX),
          region.width,
          region.height,
          std::max(region.depth, 1U),
          pitch,
          slice_pitch};
}

// Hints about memory that never migrates have nothing to act on.
bool takes_hints(const void* start, size_t size) {
  return is_reachable(start, size) && !Memory::get().find(start)->is_on_host();
}

ze_result_t accept_hint(ze_command_list_handle_t list) {
  Client::get().objects.get(list);
  return ZE_RESULT_SUCCESS;
}

}  // namespace

ze_result_t manual::zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void* to, const void* from,
                                                  size_t size, ze_event_handle_t signal, uint32_t count,
                                                  ze_event_handle_t* waits) {
  const bool reaches_to = is_reachable(to, size);
  const bool reaches_from = is_reachable(from, size);
  const Ordering ordering{signal, count, waits};
  if (reaches_to && reaches_from)
    return forward::zeCommandListAppendMemoryCopy(list, to, from, size, signal, count, waits);
  if (size == 0 || (!reaches_to && !reaches_from))
    return append_on_host(list, ordering, [=] { std::memmove(to, from, size); });
  if (reaches_to) {
    return append_upload(list, HostRegion::linear(from, size), true, ordering,
                         [&](void* staged, size_t at, size_t piece, Ordering order) {
                           return forward::zeCommandListAppendMemoryCopy(list, offset(to, at), staged, piece,
                                                                         order.signal, 0, nullptr);
                         });
  }
  return append_download(list, HostRegion::linear(to, size), true, ordering,
                         [&](void* staged, size_t at, size_t piece, Ordering /*order*/) {
                           return forward::zeCommandListAppendMemoryCopy(list, staged, offset(from, at), piece, nullptr,
                                                                         0, nullptr);
                         });
}

ze_result_t manual::zeCommandListAppendMemoryCopyFromContext(ze_command_list_handle_t list, void* to,
                                                             ze_context_handle_t context, const void* from, size_t size,
                                                             ze_event_handle_t signal, uint32_t count,
                                                             ze_event_handle_t* waits) {
  // Contexts of one driver are one real context.
  Objects& objects = Client::get().objects;
  if (objects.get(context).driver != objects.get(list).driver)
    return forward::zeCommandListAppendMemoryCopyFromContext(list, to, context, from, size, signal, count, waits);
  return manual::zeCommandListAppendMemoryCopy(list, to, from, size, signal, count, waits);
}

ze_result_t manual::zeCommandListAppendMemoryCopyRegion(ze_command_list_handle_t list, void* to,
                                                        const ze_copy_region_t* to_region, uint32_t to_pitch,
                                                        uint32_t to_slice, const void* from,
                                                        const ze_copy_region_t* from_region, uint32_t from_pitch,
                                                        uint32_t from_slice, ze_event_handle_t signal, uint32_t count,
                                                        ze_event_handle_t* waits) {
  const HostRegion target = region_at(to, given(to_region), to_pitch, to_slice);
  const HostRegion source = region_at(from, given(from_region), from_pitch, from_slice);
  const auto reaches = [](const void* base, const HostRegion& region) {
    return is_reachable(base, region.size() == 0 ? 0 : region.start - offset(base, 0) + region.extent());
  };
  const bool reaches_to = reaches(to, target);
  const bool reaches_from = reaches(from, source);
  const Ordering ordering{signal, count, waits};
  if (reaches_to && reaches_from) {
    return forward::zeCommandListAppendMemoryCopyRegion(list, to, to_region, to_pitch, to_slice, from, from_region,
                                                        from_pitch, from_slice, signal, count, waits);
  }
  require(target.row_bytes == source.row_bytes && target.rows == source.rows && target.slices == source.slices);
  if (source.size() == 0 || (!reaches_to && !reaches_from)) {
    return append_on_host(list, ordering, [=] { source.copy_to(target); });
  }
  const ze_copy_region_t whole{0, 0, 0, from_region->width, from_region->height, from_region->depth};
  require(whole.depth == 0 || source.row_bytes * source.rows <= UINT32_MAX, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  const uint32_t slice = whole.depth != 0 ? whole.width * whole.height : 0;
  if (reaches_to) {
    return append_upload(
        list, source, false, ordering, [&](void* staged, size_t /*at*/, size_t /*size*/, Ordering order) {
          return forward::zeCommandListAppendMemoryCopyRegion(list, to, to_region, to_pitch, to_slice, staged, &whole,
                                                              whole.width, slice, order.signal, 0, nullptr);
        });
  }
  return append_download(
      list, target, false, ordering, [&](void* staged, size_t /*at*/, size_t /*size*/, Ordering /*order*/) {
        return forward::zeCommandListAppendMemoryCopyRegion(list, staged, &whole, whole.width, slice, from, from_region,
                                                            from_pitch, from_slice, nullptr, 0, nullptr);
      });
}

ze_result_t manual::zeCommandListAppendMemoryFill(ze_command_list_handle_t list, void* to, const void* pattern,
                                                  size_t pattern_size, size_t size, ze_event_handle_t signal,
                                                  uint32_t count, ze_event_handle_t* waits) {
  if (is_reachable(to, size))
    return forward::zeCommandListAppendMemoryFill(list, to, pattern, pattern_size, size, signal, count, waits);
  require(pattern != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  require(std::has_single_bit(pattern_size) && pattern_size <= kMostElements, ZE_RESULT_ERROR_INVALID_SIZE);
  // The driver fills the first repeat, and so gives its status on the pattern.
  const HostRegion first = HostRegion::linear(to, std::min(size, pattern_size));
  check(append_download(list, first, false, {nullptr, count, waits}, [&](void* staged, size_t, size_t part, Ordering) {
    return forward::zeCommandListAppendMemoryFill(list, staged, pattern, pattern_size, part, nullptr, 0, nullptr);
  }));
  return append_on_host(list, {signal, 0, nullptr},
                        [to, size, kept = std::vector(offset(pattern, 0), offset(pattern, pattern_size))] {
                          for (size_t at = 0; at < size; at += kept.size())
                            std::memcpy(offset(to, at), kept.data(), std::min(kept.size(), size - at));
                        });
}

ze_result_t manual::zeCommandListAppendWriteGlobalTimestamp(ze_command_list_handle_t list, uint64_t* to,
                                                            ze_event_handle_t signal, uint32_t count,
                                                            ze_event_handle_t* waits) {
  if (is_reachable(to, sizeof *to))
    return forward::zeCommandListAppendWriteGlobalTimestamp(list, to, signal, count, waits);
  return append_download(list, HostRegion::linear(to, sizeof *to), false, {signal, count, waits},
                         [&](void* staged, size_t, size_t, Ordering) {
                           return forward::zeCommandListAppendWriteGlobalTimestamp(list, static_cast<uint64_t*>(staged),
                                                                                   nullptr, 0, nullptr);
                         });
}

ze_result_t manual::zeCommandListAppendQueryKernelTimestamps(ze_command_list_handle_t list, uint32_t event_count,
                                                             ze_event_handle_t* events, void* to, const size_t* offsets,
                                                             ze_event_handle_t signal, uint32_t count,
                                                             ze_event_handle_t* waits) {
  constexpr size_t kSize = sizeof(ze_kernel_timestamp_result_t);
  if (is_reachable(to, kSize))
    return forward::zeCommandListAppendQueryKernelTimestamps(list, event_count, events, to, offsets, signal, count,
                                                             waits);
  require(events != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  // One by one, so that what lies between the results stays untouched.
  for (uint32_t i = 0; i < event_count; ++i) {
    const HostRegion result = HostRegion::linear(offset(to, offsets != nullptr ? offsets[i] : i * kSize), kSize);
    check(append_download(list, result, false, {nullptr, count, waits}, [&](void* staged, size_t, size_t, Ordering) {
      return forward::zeCommandListAppendQueryKernelTimestamps(list, 1, &events[i], staged, nullptr, nullptr, 0,
                                                               nullptr);
    }));
  }
  return forward::zeCommandListAppendBarrier(list, signal, 0, nullptr);
}

// A barrier for all memory will do where a range is ordinary.
ze_result_t manual::zeCommandListAppendMemoryRangesBarrier(ze_command_list_handle_t list, uint32_t range_count,
                                                           const size_t* sizes, const void** starts,
                                                           ze_event_handle_t signal, uint32_t count,
                                                           ze_event_handle_t* waits) {
  if (starts != nullptr &&
      !std::all_of(starts, starts + range_count, [](const void* start) { return is_reachable(start, 1); })) {
    return forward::zeCommandListAppendBarrier(list, signal, count, waits);
  }
  return forward::zeCommandListAppendMemoryRangesBarrier(list, range_count, sizes, starts, signal, count, waits);
}

ze_result_t manual::zeCommandListAppendMemoryPrefetch(ze_command_list_handle_t list, const void* start, size_t size) {
  return takes_hints(start, size) ? forward::zeCommandListAppendMemoryPrefetch(list, start, size) : accept_hint(list);
}

ze_result_t manual::zeCommandListAppendMemAdvise(ze_command_list_handle_t list, ze_device_handle_t device,
                                                 const void* start, size_t size, ze_memory_advice_t advice) {
  // Where shared memory lies is the shim's to say.
  return takes_hints(start, size) && !Memory::get().find(start)->migrating
             ? forward::zeCommandListAppendMemAdvise(list, device, start, size, advice)
             : accept_hint(list);
}

}  // namespace calrun::shim::level_zero
