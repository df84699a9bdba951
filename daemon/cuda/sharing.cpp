// IPC. Handles are the driver's own, so they also work between workers and with processes outside calrun.

#include "daemon/cuda/context_calls.h"
#include "daemon/cuda/forms.h"
#include "daemon/cuda/memory.h"
#include "daemon/cuda/streams.h"

namespace calrun::worker::cuda {
namespace {

// With a null object if the handle is not from this worker. Like the driver, it refuses the exporter itself.
std::pair<std::shared_ptr<void>, Exports::Export> find_export(Client& client, Bytes handle) {
  auto found = client.machine.exports.find(handle);
  require(!found.first || found.second.exporter != client.id, CUDA_ERROR_INVALID_CONTEXT);
  return found;
}

Range open_memory(Client& client, const CUipcMemHandle& handle, unsigned flags) {
  const Context& context = client.context();
  if (const auto [hold, shared] = find_export(client, bytes_of(handle)); hold) {
    require(flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (shared.device != &context.device) check(reach_peer(context, shared.device->hold_context().get()));
    return {Range::kOpened, shared.start, shared.size, hold, Client::key_of(context), shared.device};
  }
  const CUdeviceptr start = ask(driver().cuIpcOpenMemHandle_v2, handle, flags);
  const auto hold = released_later(client.machine, context.real, [start] { driver().cuIpcCloseMemHandle(start); });
  size_t size = 0;
  check(driver().cuMemGetAddressRange_v2(nullptr, &size, start));
  return {Range::kOpened, start, size, hold, Client::key_of(context)};
}

}  // namespace

CUresult served::cuIpcGetMemHandle(Client& client, CUipcMemHandle* handle, CUdeviceptr address) {
  const Range* range = client.ranges.find(address);
  require(range != nullptr && range->kind == Range::kAllocated);
  check(driver().cuIpcGetMemHandle(handle, address));
  client.ranges.forbid_reuse(address);
  client.machine.exports.add(bytes_of(*handle), {range->hold, client.id, range->device, range->start, range->size});
  return CUDA_SUCCESS;
}

CUresult served::cuIpcOpenMemHandle_v2(Client& client, CUdeviceptr* start, CUipcMemHandle handle, unsigned flags) {
  require(start != nullptr);
  Range opened = open_memory(client, handle, flags);
  *start = opened.start;
  if (client.ranges.find(*start) == nullptr) client.ranges.add(std::move(opened));
  ++client.ranges.find(*start)->opened;
  return CUDA_SUCCESS;
}

CUresult served::cuIpcCloseMemHandle(Client& client, CUdeviceptr start) {
  if (--client.ranges.starting_at(start, {Range::kOpened}).opened == 0) client.ranges.erase(start);
  return CUDA_SUCCESS;
}

CUresult served::cuIpcGetEventHandle(Client& client, CUipcEventHandle* handle, CUevent event) {
  const std::shared_ptr<void>& held = client.ledger.get(Ledger::key_of<CUevent>(event)).state;
  check(driver().cuIpcGetEventHandle(handle, event));
  client.machine.exports.add(bytes_of(*handle), {held, client.id});
  return CUDA_SUCCESS;
}

CUresult served::cuIpcOpenEventHandle(Client& client, CUevent* event, CUipcEventHandle handle) {
  require(event != nullptr);
  const Context& context = client.context();
  const auto [held, shared] = find_export(client, bytes_of(handle));
  require(!held || shared.device == nullptr);
  *event = own_event(client, held ? std::static_pointer_cast<CUevent_st>(held)
                                  : hold_event(context, ask(driver().cuIpcOpenEventHandle, handle)));
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
