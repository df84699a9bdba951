// IPC. But for movable memory, handles are the driver's own, so they also work between workers and outside calrun.

#include "daemon/cuda/context_calls.h"
#include "daemon/cuda/marshallers.h"
#include "daemon/cuda/memory.h"
#include "daemon/cuda/movable_allocation.h"
#include "daemon/cuda/streams.h"

namespace calrun::worker::cuda {
namespace {

// The driver has no handle for a mapping.
struct MovableHandle {
  std::array<char, 48> mark = {"calrun: movable memory"};
  int64_t worker = 0;
  uint64_t id = 0;
};

// With a null object if the handle is not from this worker. Like the driver, it refuses the exporter itself.
std::pair<std::shared_ptr<void>, Exports::Export> find_export(Client& client, Bytes handle) {
  auto found = client.driver_state.exports.find(handle);
  require(!found.first || found.second.exporter != client.id, CUDA_ERROR_INVALID_CONTEXT);
  return found;
}

std::shared_ptr<Range> open_memory(Client& client, const CUipcMemHandle& handle, unsigned flags) {
  const Context& context = client.context();
  const bool is_movable = std::bit_cast<MovableHandle>(handle).mark == MovableHandle().mark;
  if (const auto [hold, shared] = find_export(client, bytes_of(handle)); hold) {
    require(flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (shared.device != &context.device) check(reach_peer(context, shared.device->hold_context().get()));
    if (is_movable) static_cast<MovableAllocation*>(static_cast<MovableMemory*>(hold.get()))->open_to(context.device);
    auto opened = std::make_shared<Range>(Range::kOpened, shared.start, shared.size, hold);
    opened->is_movable = is_movable;
    return opened;
  }
  if (is_movable && std::bit_cast<MovableHandle>(handle).worker != getpid())
    throw Explained(CUDA_ERROR_NOT_SUPPORTED,
                    "an IPC handle of movable memory is refused: it opens only in the worker that made it; run its "
                    "maker with CAL_MOVABLE_MEMORY=0");
  require(!is_movable);
  const CUdeviceptr start = ask(driver().cuIpcOpenMemHandle_v2, handle, flags);
  const auto hold = released_later(client.driver_state, context.real, [start] { driver().cuIpcCloseMemHandle(start); });
  size_t size = 0;
  check(driver().cuMemGetAddressRange_v2(nullptr, &size, start));
  return std::make_shared<Range>(Range::kOpened, start, size, hold);
}

}  // namespace

CUresult custom::cuIpcGetMemHandle(Client& client, CUipcMemHandle* handle, CUdeviceptr address) {
  Range* range = client.objects.range_at(address);
  require(range != nullptr && range->kind == Range::kAllocated);
  if (const MovableAllocation* movable = movable_of(range)) {
    given(handle) = std::bit_cast<CUipcMemHandle>(MovableHandle{.worker = getpid(), .id = movable->id});
  } else {
    check(driver().cuIpcGetMemHandle(handle, address));
  }
  range->is_exported = true;
  range->reusable_as.reset();
  client.driver_state.exports.add(
      bytes_of(*handle), {range->state, client.id, static_cast<Device*>(range->place), range->start, range->size});
  return CUDA_SUCCESS;
}

CUresult custom::cuIpcOpenMemHandle_v2(Client& client, CUdeviceptr* start, CUipcMemHandle handle, unsigned flags) {
  require(start != nullptr);
  std::shared_ptr<Range> opened = open_memory(client, handle, flags);
  *start = opened->start;
  if (client.objects.range_at(*start) == nullptr) client.add_range(std::move(opened), key_of_context(client.context()));
  ++client.objects.range_at(*start)->opened;
  return CUDA_SUCCESS;
}

CUresult custom::cuIpcCloseMemHandle(Client& client, CUdeviceptr start) {
  if (--client.objects.range_from(start, {Range::kOpened}).opened == 0)
    client.objects.erase({ObjectKey::kRange, start});
  return CUDA_SUCCESS;
}

CUresult custom::cuIpcGetEventHandle(Client& client, CUipcEventHandle* handle, CUevent event) {
  const std::shared_ptr<void>& held = client.objects.get(key_of<CUevent>(event)).state;
  check(driver().cuIpcGetEventHandle(handle, event));
  client.driver_state.exports.add(bytes_of(*handle), {held, client.id});
  return CUDA_SUCCESS;
}

CUresult custom::cuIpcOpenEventHandle(Client& client, CUevent* event, CUipcEventHandle handle) {
  require(event != nullptr);
  const Context& context = client.context();
  const auto [held, shared] = find_export(client, bytes_of(handle));
  require(!held || shared.device == nullptr);
  *event = own_event(client, held ? std::static_pointer_cast<CUevent_st>(held)
                                  : hold_event(context, ask(driver().cuIpcOpenEventHandle, handle)));
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
