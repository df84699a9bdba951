#include "shim/level_zero/ipc.h"

#include <sys/socket.h>

#include <bit>
#include <cstring>
#include <map>

#include "generated/level_zero/entries.h"
#include "protocol/ipc/control.h"
#include "protocol/level_zero/ipc_handle.h"
#include "shim/core/entry.h"
#include "shim/level_zero/client.h"
#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {
namespace {

using IpcHandles = std::vector<IpcHandle>;

// Some programs set only a handle's descriptor, and leave the rest as it lies. A seal, where the driver has left room
// for one, shows that the identity is more than that.
std::span<std::byte, 4> place_of_seal(IpcHandle& handle) { return std::span(handle.rest).last<4>(); }
bool replace_seal(IpcHandle& handle, uint32_t from, uint32_t to) {
  if (!std::ranges::equal(place_of_seal(handle), bytes_of(from))) return false;
  std::ranges::copy(bytes_of(to), place_of_seal(handle).begin());
  return true;
}
uint32_t seal_of(const IpcHandle& handle) { return handle.identity ^ 0x63616c72; }

// The handles that this process has been given. Asking again gives the same descriptors, while they are open.
struct Exported {
  struct Entry {
    void close_files() const {
      for (const IpcHandle& handle : handles) {
        if (handle.has_its_file()) close(handle.descriptor);
      }
    }

    IpcHandles handles;
    size_t uses = 0;
  };

  std::mutex mutex;
  // By the allocation or pool, and then by what was asked for.
  std::map<const void*, std::map<std::pair<IpcKind, const void*>, Entry>> entries;
};

IpcHandles fetch_handles(IpcKind kind, ze_context_handle_t context, const void* subject, uint32_t type = 0) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot get an IPC handle");
  const Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  Client& client = Client::get();
  Reply reply = client.call(Op::kExport, client.connection.segments().lend(theirs.get()), kind, context, subject, type);
  const auto answered = reply.payload.get_array<IpcHandle>();
  IpcHandles handles(answered.begin(), answered.end());
  std::vector<Descriptor> files;
  while (files.size() < handles.size()) {
    std::optional<Message> message = receive_message(ours.get());
    if (!message || !message->attachment) throw Error("cannot get an IPC handle: too many open files");
    files.push_back(std::move(message->attachment));
  }
  for (size_t i = 0; i < handles.size(); ++i) {
    handles[i].descriptor = files[i].release();
    replace_seal(handles[i], 0, seal_of(handles[i]));
  }
  return handles;
}

IpcHandles get_handles(IpcKind kind, ze_context_handle_t context, const void* owner, const void* subject) {
  auto& exported = per_process<Exported>();
  const std::lock_guard lock(exported.mutex);
  Exported::Entry& entry = exported.entries[owner][{kind, subject}];
  if (entry.handles.empty() || !std::ranges::all_of(entry.handles, &IpcHandle::has_its_file))
    entry = {fetch_handles(kind, context, subject)};
  ++entry.uses;
  return entry.handles;
}

const void* start_of_device_memory(ze_context_handle_t context, const void* address) {
  Client::get().objects.get(context);
  const std::optional<Allocation> allocation = Memory::get().find(&given(static_cast<const std::byte*>(address)));
  require(allocation.has_value());
  if (allocation->type != ZE_MEMORY_TYPE_DEVICE) refuse("giving host or shared memory to another process");
  return reinterpret_cast<const void*>(allocation->start);
}

// Calls `action` for the entry that has this descriptor. False if there is none.
template <class Action>
bool with_entry_of(int descriptor, const Action& action) {
  auto& exported = per_process<Exported>();
  const std::lock_guard lock(exported.mutex);
  for (auto& [owner, entries] : exported.entries) {
    for (auto& [what, entry] : entries) {
      if (entry.handles.empty() || entry.handles[0].descriptor != descriptor || !entry.handles[0].has_its_file())
        continue;
      action(entry);
      return true;
    }
  }
  return false;
}

// Nothing is left to do if the program has closed the descriptor itself.
[[maybe_unused]] ze_result_t put_handle(ze_context_handle_t context, const IpcHandle& handle) {
  Client::get().objects.get(context);
  if (!handle.has_its_file()) return ZE_RESULT_SUCCESS;
  with_entry_of(handle.descriptor, [](Exported::Entry& entry) {
    if (--entry.uses == 0) std::exchange(entry, {}).close_files();
  });
  return ZE_RESULT_SUCCESS;
}

Reply open_handles(IpcKind kind, ze_context_handle_t context, ze_device_handle_t device, IpcHandles handles,
                   uint32_t flags, size_t size = 0) {
  Client& client = Client::get();
  client.objects.get(context);
  std::vector<uint64_t> files;
  for (IpcHandle& handle : handles) {
    const bool is_here = replace_seal(handle, seal_of(handle), 0) ? handle.has_its_file()
                                                                  : IpcHandle::identity_of(handle.descriptor) != 0;
    files.push_back(is_here ? client.connection.segments().lend(handle.descriptor) : 0);
  }
  return client.call(Op::kOpen, files, handles, kind, context, device, flags, size);
}

void* open_memory(IpcKind kind, ze_context_handle_t context, ze_device_handle_t device, const IpcHandles& handles,
                  uint32_t flags, size_t size = 0) {
  Reply reply = open_handles(kind, context, device, handles, flags, size);
  auto* start = reply.payload.get<void*>();
  const auto* base = reply.payload.get<void*>();
  Memory::get().add_on_device(base, reply.payload.get<size_t>());
  return start;
}

}  // namespace

int export_memory(ze_context_handle_t context, const void* address, ze_external_memory_type_flags_t type) {
  return fetch_handles(IpcKind::kExternalMemory, context, start_of_device_memory(context, address), type)
      .at(0)
      .descriptor;
}

void* import_memory(ze_context_handle_t context, ze_device_handle_t device, const ze_external_memory_import_fd_t& link,
                    size_t size) {
  return open_memory(IpcKind::kExternalMemory, context, device, {{link.fd}}, link.flags, size);
}

void close_exports_of(const void* owner) {
  Exported* exported = PerProcess<Exported>::find();
  if (exported == nullptr) return;
  const std::lock_guard lock(exported->mutex);
  const auto ended = exported->entries.extract(owner);
  if (!ended) return;
  for (const auto& [what, entry] : ended.mapped()) entry.close_files();
}

ze_result_t manual::zeMemGetIpcHandle(ze_context_handle_t context, const void* address, ze_ipc_mem_handle_t* handle) {
  given(handle);
  const IpcHandles handles = get_handles(IpcKind::kMemory, context, start_of_device_memory(context, address), address);
  *handle = std::bit_cast<ze_ipc_mem_handle_t>(handles.at(0));
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zexMemGetIpcHandles(ze_context_handle_t context, const void* address, uint32_t* count,
                                        ze_ipc_mem_handle_t* room) {
  const size_t wanted = room != nullptr ? given(count) : 0;
  const IpcHandles handles =
      get_handles(IpcKind::kMemoryInParts, context, start_of_device_memory(context, address), address);
  given(count) = wanted != 0 ? std::min(wanted, handles.size()) : handles.size();
  if (wanted != 0) std::memcpy(room, handles.data(), *count * sizeof *room);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemOpenIpcHandle(ze_context_handle_t context, ze_device_handle_t device,
                                       ze_ipc_mem_handle_t handle, ze_ipc_memory_flags_t flags, void** start) {
  given(start);
  *start = open_memory(IpcKind::kMemory, context, device, {std::bit_cast<IpcHandle>(handle)}, flags);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zexMemOpenIpcHandles(ze_context_handle_t context, ze_device_handle_t device, uint32_t count,
                                         ze_ipc_mem_handle_t* given_handles, ze_ipc_memory_flags_t flags,
                                         void** start) {
  require(count != 0 && count <= kMostParts, ZE_RESULT_ERROR_INVALID_SIZE);
  IpcHandles handles;
  for (const auto& handle : std::span(&given(given_handles), count))
    handles.push_back(std::bit_cast<IpcHandle>(handle));
  given(start);
  *start = open_memory(IpcKind::kMemoryInParts, context, device, handles, flags);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemCloseIpcHandle(ze_context_handle_t context, const void* start) {
  check(forward::zeMemCloseIpcHandle(context, start));
  Memory::get().release(start);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeEventPoolGetIpcHandle(ze_event_pool_handle_t pool, ze_ipc_event_pool_handle_t* handle) {
  Client::get().objects.get(pool);
  given(handle);
  *handle = std::bit_cast<ze_ipc_event_pool_handle_t>(get_handles(IpcKind::kEventPool, nullptr, pool, pool).at(0));
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeEventPoolOpenIpcHandle(ze_context_handle_t context, ze_ipc_event_pool_handle_t handle,
                                             ze_event_pool_handle_t* made) {
  given(made);
  Reply reply = open_handles(IpcKind::kEventPool, context, nullptr, {std::bit_cast<IpcHandle>(handle)}, 0);
  *made = reply.payload.get<ze_event_pool_handle_t>();
  Client::get().objects.add(*made).is_shared = true;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeEventPoolDestroy(ze_event_pool_handle_t pool) {
  close_exports_of(pool);
  return forward::zeEventPoolDestroy(pool);
}

#ifdef CALRUN_HAS_zeMemPutIpcHandle
ze_result_t manual::zeMemPutIpcHandle(ze_context_handle_t context, ze_ipc_mem_handle_t handle) {
  return put_handle(context, std::bit_cast<IpcHandle>(handle));
}

ze_result_t manual::zeEventPoolPutIpcHandle(ze_context_handle_t context, ze_ipc_event_pool_handle_t handle) {
  return put_handle(context, std::bit_cast<IpcHandle>(handle));
}

ze_result_t manual::zeMemGetFileDescriptorFromIpcHandleExp(ze_context_handle_t context, ze_ipc_mem_handle_t handle,
                                                           uint64_t* descriptor) {
  Client::get().objects.get(context);
  require(std::bit_cast<IpcHandle>(handle).has_its_file());
  given(descriptor) = std::bit_cast<IpcHandle>(handle).descriptor;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemGetIpcHandleFromFileDescriptorExp(ze_context_handle_t context, uint64_t descriptor,
                                                           ze_ipc_mem_handle_t* handle) {
  Client::get().objects.get(context);
  IpcHandle found{static_cast<int>(descriptor)};
  require(descriptor <= INT32_MAX && IpcHandle::identity_of(found.descriptor) != 0);
  with_entry_of(found.descriptor, [&](const Exported::Entry& entry) { found = entry.handles[0]; });
  given(handle) = std::bit_cast<ze_ipc_mem_handle_t>(found);
  return ZE_RESULT_SUCCESS;
}
#endif

}  // namespace calrun::shim::level_zero
