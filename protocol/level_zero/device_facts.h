#pragma once

// What calrun makes of a Level Zero device, on either route.

#include "protocol/base/text.h"
#include "protocol/level_zero/wire_types.h"
#include "protocol/policy/device_registry.h"

namespace calrun::level_zero {

// `driver` has a member for each function. Throws its failure.
template <class Driver>
policy::DeviceFacts facts_of(const Driver& driver, ze_device_handle_t device) {
  using policy::DeviceFacts;
  auto properties = tagged<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  check(driver.zeDeviceGetProperties(device, &properties));
  DeviceFacts facts{static_cast<const char*>(properties.name),
                    properties.type == ZE_DEVICE_TYPE_GPU   ? DeviceFacts::kGpu
                    : properties.type == ZE_DEVICE_TYPE_CPU ? DeviceFacts::kCpu
                                                            : DeviceFacts::kOther,
                    0, std::string(std::begin(properties.uuid.id), std::end(properties.uuid.id))};
  if ((properties.flags & ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE) != 0)
    facts.name += text(", tile {}", properties.subdeviceId);
  const auto blank = tagged<ze_device_memory_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
  for (const auto& memory : ask_all(blank, driver.zeDeviceGetMemoryProperties, device))
    facts.total_memory += memory.totalSize;
  return facts;
}

// Programs add a device's memories up, so each gets a share of the limit. The array may have room for only some.
inline void share_limit(uint64_t limit, uint32_t count, ze_device_memory_properties_t* memories, uint32_t room) {
  for (auto& memory : std::span(memories, std::min(room, count)))
    memory.totalSize = std::min(memory.totalSize, limit / count);
}

}  // namespace calrun::level_zero
