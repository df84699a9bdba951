// Starting up, the devices as each client sees them, and contexts.

#include <algorithm>

#include "daemon/level_zero/marshallers.h"
#include "daemon/worker/driver_library.h"
#include "protocol/level_zero/device_facts.h"

namespace calrun::worker::level_zero {
namespace {

template <class Handle>
ze_result_t give(Client& client, const std::vector<Handle>& all, uint32_t* count, Handle* room) {
  for (Handle handle : all) client.borrow(handle);
  if (*count == 0 || room == nullptr) {
    *count = all.size();
  } else {
    *count = std::min<size_t>(*count, all.size());
    std::copy_n(all.begin(), *count, room);
  }
  return ZE_RESULT_SUCCESS;
}

void apply_policy(Client& client, View& view) {
  std::vector<SharedDevice*> given;
  for (const View::Root& root : view.roots) given.push_back(&client.shared_device(root.handle));
  given = client.tenant.admit(given);
  std::erase_if(view.roots, [&](const View::Root& root) {
    return std::find(given.begin(), given.end(), &client.shared_device(root.handle)) == given.end();
  });
}

void present(const Client& client, ze_device_handle_t device, ze_device_properties_t& properties) {
  properties.maxMemAllocSize = client.tenant.total_within_limit(properties.maxMemAllocSize);
  // A tile that the client sees as a root device is no sub-device to it.
  const View::Root* root = client.view.find(device);
  if (root == nullptr || root->card == nullptr || client.view.is_combined) return;
  properties.flags &= ~ze_device_property_flags_t{ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE};
  properties.subdeviceId = 0;
}

ze_result_t start_sysman([[maybe_unused]] uint32_t flags) {
#ifdef CALRUN_HAS_zesInit
  return driver().zesInit(flags);
#else
  return kNotSupported;
#endif
}

}  // namespace

SharedDevice& Client::shared_device(ze_device_handle_t device) {
  return tenant.registry.enrol(device, [&] { return facts_of(driver(), device); });
}

std::string Client::describe_driver() {
  std::string description;
  for (const View::Root& root : driver_state.view_for(0, nullptr, "COMPOSITE", nullptr).roots) {
    auto software = tagged<ze_driver_properties_t>(ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
    auto hardware = tagged<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    check(driver().zeDriverGetProperties(root.driver, &software));
    check(driver().zeDeviceGetProperties(root.handle, &hardware));
    description += text("{} {}\n", software.driverVersion, static_cast<const char*>(hardware.name));
  }
  return description;
}

int32_t handlers::Init(Client& client, Request& request) {
  const auto flags = request.in.get<uint32_t>();
  if (request.in.get<uint8_t>() != 0) return start_sysman(flags);
  client.settings = request.in.get<ClientSettings>();
  const char* mask = request.in.get_string();
  const char* hierarchy = request.in.get_string();
  try {
    View view = client.driver_state.view_for(flags, mask, hierarchy, request.in.get_string());
    apply_policy(client, view);
    require(!view.roots.empty(), ZE_RESULT_ERROR_UNINITIALIZED);
    // A later call may ask for other kinds of driver as well.
    for (const View::Root& root : view.roots) {
      if (client.view.find(root.handle) == nullptr) client.view.roots.push_back(root);
    }
    client.view.is_combined = view.is_combined;
  } catch (const Failure&) {
    // Programs probe for every API, so a missing one is an error only if the user has named its driver.
    const std::string named = read_settings(current_environment()).level_zero_driver;
    if (named.empty()) client.report_missing_drivers();
    if (!named.empty() && driver().zeInit(0) != ZE_RESULT_SUCCESS && getenv(kMaskVariable) == nullptr) {
      const std::vector<std::string> causes = failures_to_load(kDescriptor);
      request.out.put_string(text("the service found no Level Zero loader, or no device with the driver {}{}", named,
                                  causes.empty() ? "" : "; " + causes.front())
                                 .c_str());
    }
    return ZE_RESULT_ERROR_UNINITIALIZED;
  }
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::GetLastError([[maybe_unused]] Client& client, [[maybe_unused]] Request& request) {
#ifdef CALRUN_HAS_zeDriverGetLastErrorDescription
  auto* asked = request.in.get<ze_driver_handle_t>();
  client.get(asked);
  request.out.put_string(ask<const char*>(driver().zeDriverGetLastErrorDescription, asked));
  return ZE_RESULT_SUCCESS;
#else
  return kNotSupported;
#endif
}

int32_t handlers::FindFunction(Client& client, Request& request) {
  auto* asked = request.in.get<ze_driver_handle_t>();
  client.get(asked);
  const std::string_view name = &given(request.in.get_string());
  vendors_function(asked, name.data());
  // The loader would not know the events that it makes.
  require(name != "zexCounterBasedEventCreate2" || drivers_own(HandleType::kDriver, asked) == asked);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::GetVersionString(Client& client, Request& request) {
  auto* asked = request.in.get<ze_driver_handle_t>();
  client.get(asked);
  const auto function = CALRUN_VENDORS(asked, zeIntelGetDriverVersionString);
  auto* own = drivers_own(HandleType::kDriver, asked);
  auto size = ask<size_t>(function, own, nullptr);
  std::string version(size, '\0');
  check(function(own, version.data(), &size));
  request.out.put_array(version);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeFabricVertexGetExp(Client& client, ze_driver_handle_t of_driver, uint32_t* count,
                                         ze_fabric_vertex_handle_t* vertices) {
  // The driver's own list is of every card, and its failure or emptiness says that it has no fabric.
  std::vector<ze_fabric_vertex_handle_t> all;
  if (!ask_all(ze_fabric_vertex_handle_t(), driver().zeFabricVertexGetExp, for_driver(client, of_driver)).empty()) {
    for (const View::Root& root : client.view.roots) {
      if (root.driver == of_driver)
        all.push_back(ask<ze_fabric_vertex_handle_t>(driver().zeDeviceGetFabricVertexExp, root.handle));
    }
  }
  return give(client, all, count, vertices);
}

ze_result_t custom::zeDriverGet(Client& client, uint32_t* count, ze_driver_handle_t* drivers) {
  std::vector<ze_driver_handle_t> all;
  for (const View::Root& root : client.view.roots) {
    if (std::find(all.begin(), all.end(), root.driver) == all.end()) all.push_back(root.driver);
  }
  require(!all.empty(), ZE_RESULT_ERROR_UNINITIALIZED);
  return give(client, all, count, drivers);
}

ze_result_t custom::zeDeviceGet(Client& client, ze_driver_handle_t of_driver, uint32_t* count,
                                ze_device_handle_t* devices) {
  std::vector<ze_device_handle_t> all;
  for (const View::Root& root : client.view.roots) {
    if (root.driver == for_driver(client, of_driver)) all.push_back(root.handle);
  }
  return give(client, all, count, devices);
}

ze_result_t custom::zeDeviceGetSubDevices(Client& client, ze_device_handle_t device, uint32_t* count,
                                          ze_device_handle_t* tiles) {
  auto all = ask_all(ze_device_handle_t(), driver().zeDeviceGetSubDevices, for_driver(client, device));
  // A card that the client reached from one of its tiles has only the tiles that the mask shows.
  const auto is_its_tile = [&](const View::Root& root) { return root.card == device; };
  if (std::any_of(client.view.roots.begin(), client.view.roots.end(), is_its_tile)) {
    std::erase_if(all, [&](ze_device_handle_t tile) { return client.view.find(tile) == nullptr; });
  }
  return give(client, all, count, tiles);
}

#ifdef CALRUN_HAS_zeDeviceGetRootDevice
ze_result_t custom::zeDeviceGetRootDevice(Client& client, ze_device_handle_t device, ze_device_handle_t* card) {
  if (const View::Root* root = client.view.find(for_driver(client, device))) {
    *card = client.view.is_combined ? root->card : nullptr;
  } else {
    check(driver().zeDeviceGetRootDevice(device, card));
  }
  client.borrow(*card);
  return ZE_RESULT_SUCCESS;
}
#endif

ze_result_t custom::zeDeviceGetProperties(Client& client, ze_device_handle_t device,
                                          ze_device_properties_t* properties) {
  check(driver().zeDeviceGetProperties(for_driver(client, device), properties));
  present(client, device, *properties);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeDeviceGetMemoryProperties(Client& client, ze_device_handle_t device, uint32_t* count,
                                                ze_device_memory_properties_t* memories) {
  const uint32_t room = memories != nullptr ? *count : 0;
  check(driver().zeDeviceGetMemoryProperties(for_driver(client, device), count, memories));
  share_limit(client.tenant.total_within_limit(UINT64_MAX), *count, memories, room);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zesMemoryGetState(Client& client, zes_mem_handle_t memory, zes_mem_state_t* state) {
  // Its figure is to include what has been freed.
  client.tenant.worker.cache.release_all();
  blocking([&] { return client.driver_state.reaper.drain(std::chrono::milliseconds(100)); });
  check(driver().zesMemoryGetState(for_driver(client, memory), state));
  state->free = client.tenant.free_within_limit(state->free);
  state->size = client.tenant.total_within_limit(state->size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zesDeviceGetProperties(Client& client, zes_device_handle_t device,
                                           zes_device_properties_t* properties) {
  properties->core.pNext = nullptr;
  check(driver().zesDeviceGetProperties(for_driver(client, device), properties));
  present(client, device, properties->core);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeContextCreateEx(Client& client, ze_driver_handle_t of_driver,
                                      const ze_context_desc_t* description, uint32_t count, ze_device_handle_t* devices,
                                      ze_context_handle_t* made) {
  require(devices != nullptr || count == 0, ZE_RESULT_ERROR_INVALID_SIZE);
  all_for_driver<ze_device_handle_t>(client, {devices, count});
  require(description->flags <= ZE_CONTEXT_FLAG_TBD, ZE_RESULT_ERROR_INVALID_ENUMERATION);
  ze_context_handle_t real = client.driver_state.context_of(for_driver(client, of_driver));
  const auto events = client.spare_events.try_emplace(real, std::make_shared<SpareEvents>(real)).first->second;
  const auto context = std::make_shared<Context>(Context{of_driver, real, events});
  *made = reinterpret_cast<ze_context_handle_t>(context.get());
  client.objects.own(key_of(*made), {}, context);
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
