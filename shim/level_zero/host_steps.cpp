#include "shim/level_zero/host_steps.h"

#include <bit>

#include "shim/level_zero/forms.h"
#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {
namespace {

// Large enough that the stop at each step counts for little.
constexpr size_t kPieceBytes = size_t{4} << 20;

// Every use of it is behind a barrier, so one window serves the whole list.
std::byte* window_of(ze_command_list_handle_t handle, size_t size) {
  Object& list = Client::get().objects.get(handle);
  if (list.windows.empty() || list.windows.back().ref().size < size) {
    require(PinnedSegments::could_fit(size), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    list.windows.push_back(Memory::get().stage(list.driver, std::bit_ceil(std::max<size_t>(size, 4096))));
  }
  return list.windows.back().data();
}

HostStep append_step(ze_command_list_handle_t handle, Ordering ordering, std::function<void()> work) {
  Client& client = Client::get();
  Object& list = client.objects.get(handle);
  require(ordering.waits != nullptr || ordering.count == 0, ZE_RESULT_ERROR_INVALID_SIZE);
  auto step = std::make_shared<std::function<void()>>(std::move(work));
  const std::span waits(ordering.waits, ordering.count);
  CallShape shape(client);
  shape.add(handle);
  for (ze_event_handle_t event : waits) shape.add(event);
  std::vector<Ticket> tickets;
  if (list.is_immediate) tickets.push_back(ticket_for(handle, step));
  check(client.submit(Command(Op::kHostStep, handle, waits, tickets), shape.get()));
  if (!list.is_immediate) list.steps.push_back(step);
  return step;
}

ze_result_t signal_after_step(ze_command_list_handle_t list, ze_event_handle_t signal) {
  return forward::zeCommandListAppendBarrier(list, signal, 0, nullptr);
}

size_t piece_size(const HostRegion& host, bool divisible) {
  return divisible ? std::min(kPieceBytes, host.size()) : host.size();
}

}  // namespace

Ticket ticket_for(ze_command_list_handle_t list, const HostStep& step) {
  Client& client = Client::get();
  const auto reached = std::make_shared<Completion>(client.connection.completions());
  return client.connection.chores().expect(reached->ticket(Notice::kUrgentChore), [&client, list, step,
                                                                                   reached](int32_t status) {
    if (status != ZE_RESULT_SUCCESS) return;
    if (*step) (*step)();
    client.connection.channel().push(Api::kLevelZero, static_cast<uint16_t>(Op::kOpenGate), bytes_of(number_of(list)));
  });
}

ze_result_t append_upload(ze_command_list_handle_t list, const HostRegion& source, bool divisible, Ordering ordering,
                          const AppendCopy& copy) {
  const size_t piece = piece_size(source, divisible);
  std::byte* window = window_of(list, piece);
  for (size_t at = 0; at < source.size(); at += piece) {
    const size_t size = std::min(piece, source.size() - at);
    const HostStep step = append_step(list, at == 0 ? ordering : Ordering(), [=] { source.pack(window, at, size); });
    const ze_result_t status = copy(window, at, size, {at + size == source.size() ? ordering.signal : nullptr});
    // The application need not keep the source of a copy that has failed.
    if (status != ZE_RESULT_SUCCESS && !Client::get().objects.get(list).is_immediate) *step = nullptr;
    check(status);
  }
  return ZE_RESULT_SUCCESS;
}

ze_result_t append_download(ze_command_list_handle_t list, const HostRegion& target, bool divisible, Ordering ordering,
                            const AppendCopy& copy) {
  const size_t piece = piece_size(target, divisible);
  std::byte* window = window_of(list, piece);
  // An earlier upload may still be reading the window.
  check(forward::zeCommandListAppendBarrier(list, nullptr, ordering.count, ordering.waits));
  for (size_t at = 0; at < target.size(); at += piece) {
    const size_t size = std::min(piece, target.size() - at);
    check(copy(window, at, size, {}));
    append_step(list, {}, [=] { target.unpack(window, at, size); });
  }
  return signal_after_step(list, ordering.signal);
}

ze_result_t append_on_host(ze_command_list_handle_t list, Ordering ordering, std::function<void()> work) {
  append_step(list, ordering, std::move(work));
  return signal_after_step(list, ordering.signal);
}

}  // namespace calrun::shim::level_zero
