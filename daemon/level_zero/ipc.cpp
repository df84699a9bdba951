// Memory and event pools that other processes can open. Descriptors pass between the driver and the client, which uses
// them as it would bare.

#include <bit>

#include "daemon/level_zero/marshallers.h"
#include "generated/level_zero/handlers.h"
#include "protocol/ipc/control.h"

namespace calrun::worker::level_zero {
namespace {

using IpcHandles = std::vector<IpcHandle>;

// Each opening is a child of its range, so that it is closed before the memory goes.
constexpr uint32_t kOpening = 0;

// A pool comes without a context.
IpcHandles ask_for_handles(IpcKind kind, const Context* context, const void* subject, uint32_t type) {
  if (context == nullptr) {
    auto* pool = static_cast<ze_event_pool_handle_t>(const_cast<void*>(subject));
    return {std::bit_cast<IpcHandle>(ask<ze_ipc_event_pool_handle_t>(driver().zeEventPoolGetIpcHandle, pool))};
  }
  if (kind == IpcKind::kMemory)
    return {std::bit_cast<IpcHandle>(ask<ze_ipc_mem_handle_t>(driver().zeMemGetIpcHandle, context->real, subject))};
  if (kind == IpcKind::kExternalMemory) {
    ze_external_memory_export_fd_t link{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD, nullptr, type, -1};
    auto properties = tagged<ze_memory_allocation_properties_t>(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
    properties.pNext = &link;
    check(driver().zeMemGetAllocProperties(context->real, subject, &properties, nullptr));
    return {{link.fd}};
  }
  IpcHandles handles;
  for (const auto& handle : ask_all(ze_ipc_mem_handle_t(), CALRUN_VENDORS(context->of_driver, zexMemGetIpcHandles),
                                    drivers_own(HandleType::kContext, context->real), subject))
    handles.push_back(std::bit_cast<IpcHandle>(handle));
  return handles;
}

std::vector<Exports::File> make_files(IpcKind kind, const Context* context, const void* subject, uint32_t type) {
  // Drivers have kept track of these since they can be given back.
  const bool is_closed_by_driver =
      context != nullptr && kind != IpcKind::kExternalMemory &&
      ask<ze_api_version_t>(driver().zeDriverGetApiVersion, context->of_driver) >= ZE_MAKE_VERSION(1, 6);
  std::vector<Exports::File> files;
  for (IpcHandle handle : ask_for_handles(kind, context, subject, type)) {
    const uint32_t identity = IpcHandle::identity_of(handle.descriptor);
    if (handle.descriptor <= STDERR_FILENO || handle.identity != 0 || identity == 0)
      throw Explained(kNotSupported, "an IPC handle is refused: this driver's does not begin with a descriptor");
    handle.identity = identity;
    files.push_back({handle, Descriptor(fcntl(handle.descriptor, F_DUPFD_CLOEXEC, 0)), is_closed_by_driver});
    require(static_cast<bool>(files.back().copy), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  }
  return files;
}

std::shared_ptr<Exports> exports_of(Client& client, IpcKind kind, const void* subject) {
  DriverState& state = client.driver_state;
  if (kind == IpcKind::kEventPool) {
    auto& facts = client.state_of<PoolFacts>(static_cast<ze_event_pool_handle_t>(const_cast<void*>(subject)));
    if (!facts.exports) facts.exports = std::make_shared<Exports>(state.exported_files, state.reaper, nullptr);
    return facts.exports;
  }
  Range* range = client.objects.range_at(number_of(subject));
  require(range != nullptr && range->kind != Range::kPinned);
  if (!std::exchange(range->is_exported, true))
    range->state = std::make_shared<Exports>(state.exported_files, state.reaper, std::move(range->state));
  range->reusable_as.reset();
  return std::static_pointer_cast<Exports>(range->state);
}

// Handles as the driver is to get them, and what keeps their descriptors open.
struct Opening {
  Opening(Client& client, Request& request) {
    for (const uint64_t id : request.in.get_array<uint64_t>())
      files.push_back(id != 0 ? request.segments.take_file(id) : Descriptor());
    const auto given_handles = request.in.get_array<IpcHandle>();
    if (given_handles.size() != files.size() || files.empty() || files.size() > kMostParts)
      throw ProtocolError("its IPC handles and their descriptors do not add up");
    for (size_t i = 0; i < files.size(); ++i) {
      const ExportedFiles::Found& known =
          sources.emplace_back(client.driver_state.exported_files.find(given_handles[i]));
      if (!known.exports && !files[i]) {
        throw Explained(kNotSupported,
                        "an IPC handle is refused: it is not of a live allocation or pool in this worker, and "
                        "its descriptor has not been passed to this process");
      }
      handles.push_back({known.exports ? known.descriptor : files[i].get(), 0, given_handles[i].rest});
    }
  }

  std::vector<Descriptor> files;
  std::vector<ExportedFiles::Found> sources;
  IpcHandles handles;
};

void* open_memory(IpcKind kind, const Context& context, ze_device_handle_t device, IpcHandles& handles, uint32_t flags,
                  size_t size) {
  if (kind == IpcKind::kMemory)
    return ask<void*>(driver().zeMemOpenIpcHandle, context.real, device, std::bit_cast<ze_ipc_mem_handle_t>(handles[0]),
                      flags);
  if (kind == IpcKind::kMemoryInParts) {
    return ask<void*>(CALRUN_VENDORS(context.of_driver, zexMemOpenIpcHandles),
                      drivers_own(HandleType::kContext, context.real), drivers_own(HandleType::kDevice, device),
                      handles.size(), reinterpret_cast<ze_ipc_mem_handle_t*>(handles.data()), flags);
  }
  const ze_external_memory_import_fd_t link{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, nullptr, flags,
                                            handles[0].descriptor};
  const ze_device_mem_alloc_desc_t description{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, &link, 0, 0};
  return ask<void*>(driver().zeMemAllocDevice, context.real, &description, size, 0, device);
}

IpcKind get_kind(Reader& in) {
  const auto kind = in.get<IpcKind>();
  if (kind > IpcKind::kExternalMemory) throw ProtocolError("an IPC handle is of no known kind");
  return kind;
}

}  // namespace

int32_t handlers::Export(Client& client, Request& request) {
  const Descriptor socket = request.segments.take_file(request.in.get<uint64_t>());
  const IpcKind kind = get_kind(request.in);
  auto* given_context = request.in.get<ze_context_handle_t>();
  const Context* context = kind != IpcKind::kEventPool ? &client.context(given_context) : nullptr;
  const auto* subject = request.in.get<const void*>();
  const std::shared_ptr<Exports> exports = exports_of(client, kind, subject);
  const std::pair key(kind, subject);
  if (!exports->files.contains(key)) {
    auto made = make_files(kind, context, subject, request.in.get<uint32_t>());
    for (const Exports::File& file : exports->files[key] = std::move(made))
      client.driver_state.exported_files.add(exports, file);
  }
  IpcHandles handles;
  for (const Exports::File& file : exports->files[key]) {
    require(send_message(socket.get(), MessageKind::kSegment, {}, file.copy.get()), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    handles.push_back(file.handle);
  }
  put(request.out, handles);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::Open(Client& client, Request& request) {
  const auto opening = std::make_shared<Opening>(client, request);
  const IpcKind kind = get_kind(request.in);
  auto* given_context = request.in.get<ze_context_handle_t>();
  const Context& context = client.context(given_context);
  if (kind == IpcKind::kEventPool) {
    auto* pool = ask<ze_event_pool_handle_t>(driver().zeEventPoolOpenIpcHandle, context.real,
                                             std::bit_cast<ze_ipc_event_pool_handle_t>(opening->handles[0]));
    client.own(
        pool, [opening](auto* opened) { return driver().zeEventPoolCloseIpcHandle(opened); },
        std::make_shared<PoolFacts>(PoolFacts{given_context, true}));
    put(request.out, pool);
    return ZE_RESULT_SUCCESS;
  }

  auto* device = request.in.get<ze_device_handle_t>();
  client.get(device);
  const auto flags = request.in.get<uint32_t>();
  void* start = open_memory(kind, context, device, opening->handles, flags, request.in.get<size_t>());
  const bool is_external = kind == IpcKind::kExternalMemory;
  const auto close = std::bind_front(
      is_external ? driver().zeMemFree
                  : [](ze_context_handle_t real, void* opened) { return driver().zeMemCloseIpcHandle(real, opened); },
      context.real, start);
  void* base = nullptr;
  size_t size = 0;
  if (const ze_result_t status = driver().zeMemGetAddressRange(context.real, start, &base, &size)) {
    close();
    return status;
  }
  // A driver may give the address that the memory has already.
  Range* range = client.objects.range_at(number_of(start));
  if (range == nullptr)
    range = &client.add_range(is_external ? Range::kAllocated : Range::kOpened, base, size, context.real);
  static std::atomic<uint64_t> openings{0};
  client.objects.own({kOpening, ++openings}, close, opening, range->key);
  put(request.out, start, base, size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemCloseIpcHandle(Client& client, ze_context_handle_t context, const void* start) {
  Range* range = client.objects.range_at(number_of(start));
  require(range != nullptr && !range->children.empty());
  client.objects.destroy(range->children.begin()->second,
                         [&] { return driver().zeMemCloseIpcHandle(for_driver(client, context), start); });
  if (range->children.empty() && range->kind == Range::kOpened) client.objects.erase(range->key);
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
