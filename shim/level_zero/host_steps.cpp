#include "shim/level_zero/host_steps.h"

#include <bit>

#include "shim/level_zero/marshallers.h"
#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {
namespace {

// Large enough that the stop at each step counts for little.
constexpr size_t kChunkBytes = size_t{4} << 20;

// Every use of a window is behind a barrier, so one with one slot serves the whole list.
std::shared_ptr<StagedCopy> stage(ze_command_list_handle_t handle, const HostRegion& host, bool divisible) {
  Object& list = Client::get().objects.get(handle);
  // Each list has a window, so with many lists theirs are small.
  const size_t chunk_bytes =
      Window::is_over_budget()
          ? std::max(kChunkBytes / 64, list.windows.empty() ? 0 : list.windows.back()->block.ref().size)
          : kChunkBytes;
  return std::make_shared<StagedCopy>(StagedCopy::cut(host, divisible ? chunk_bytes : SIZE_MAX), 1, [&](size_t size) {
    if (list.windows.empty() || list.windows.back()->block.ref().size < size) {
      require(PinnedSegments::could_fit(size), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
      list.windows.push_back(
          std::make_shared<Window>(Memory::get().stage(list.driver, std::bit_ceil(std::max<size_t>(size, 4096)))));
    }
    return list.windows.back();
  });
}

// A list that stops at a gate holds up its engine, and so the other clients. Among those, an immediate list is waited
// for here instead. It may be waiting for this very thread, so if that takes long, the list has gates from then on.
bool catches_up(ze_command_list_handle_t handle, Object& list, Ordering ordering) {
  constexpr uint64_t kPatience = 1'000'000'000;
  Client& client = Client::get();
  if (!list.is_immediate || list.is_slow || !client.connection.channel().layout().shares_engines) return false;
  if (ordering.count != 0) check(forward::zeCommandListAppendBarrier(handle, nullptr, ordering.count, ordering.waits));
  const ze_result_t status = client.await(Wait::kList, handle, kPatience);
  list.is_slow = status == ZE_RESULT_NOT_READY;
  if (!list.is_slow) check(status);
  return !list.is_slow;
}

HostStep append_step(ze_command_list_handle_t handle, Ordering ordering, std::function<void()> work) {
  Client& client = Client::get();
  Object& list = client.objects.get(handle);
  require(ordering.waits != nullptr || ordering.count == 0, ZE_RESULT_ERROR_INVALID_SIZE);
  auto step = std::make_shared<std::function<void()>>(std::move(work));
  if (catches_up(handle, list, ordering)) {
    (*step)();
    return step;
  }
  const std::span waits(ordering.waits, ordering.count);
  CallKey key(client);
  key.add(handle);
  for (ze_event_handle_t event : waits) key.add(event);
  std::vector<Token> tokens;
  if (list.is_immediate) tokens.push_back(token_for(handle, step));
  check(client.submit(Command(Op::kHostStep, handle, waits, tokens), key.get()));
  if (!list.is_immediate) list.steps.push_back(step);
  return step;
}

ze_result_t signal_after_step(ze_command_list_handle_t list, ze_event_handle_t signal) {
  return forward::zeCommandListAppendBarrier(list, signal, 0, nullptr);
}

}  // namespace

Token token_for(ze_command_list_handle_t list, const HostStep& step) {
  Client& client = Client::get();
  const auto reached = std::make_shared<Completion>(client.connection.completions());
  return client.connection.host_copies().expect(
      reached->token(Queueing::kUrgentHostCopy), [&client, list, step, reached](int32_t status) {
        if (status != ZE_RESULT_SUCCESS) return;
        if (*step) (*step)();
        client.connection.channel().push(kApi, static_cast<uint16_t>(Op::kOpenGate), bytes_of(number_of(list)));
      });
}

ze_result_t append_upload(ze_command_list_handle_t list, const HostRegion& source, bool divisible, Ordering ordering,
                          const AppendCopy& copy) {
  const std::shared_ptr<StagedCopy> staged = stage(list, source, divisible);
  for (size_t chunk = 0; chunk < staged->chunks(); ++chunk) {
    const HostStep step = append_step(list, chunk == 0 ? ordering : Ordering(), [=] { staged->fill(chunk); });
    const ze_result_t status = copy(staged->slot_of(chunk), chunk * staged->size_of(0), staged->size_of(chunk),
                                    {chunk + 1 == staged->chunks() ? ordering.signal : nullptr});
    // The application need not keep the source of a copy that has failed.
    if (status != ZE_RESULT_SUCCESS && !Client::get().objects.get(list).is_immediate) *step = nullptr;
    check(status);
  }
  return ZE_RESULT_SUCCESS;
}

ze_result_t append_download(ze_command_list_handle_t list, const HostRegion& target, bool divisible, Ordering ordering,
                            const AppendCopy& copy) {
  const std::shared_ptr<StagedCopy> staged = stage(list, target, divisible);
  // An earlier upload may still be reading the window.
  check(forward::zeCommandListAppendBarrier(list, nullptr, ordering.count, ordering.waits));
  for (size_t chunk = 0; chunk < staged->chunks() && target.size() != 0; ++chunk) {
    check(copy(staged->slot_of(chunk), chunk * staged->size_of(0), staged->size_of(chunk), {}));
    append_step(list, {}, [=] { staged->empty(chunk); });
  }
  return signal_after_step(list, ordering.signal);
}

ze_result_t append_on_host(ze_command_list_handle_t list, Ordering ordering, std::function<void()> work) {
  append_step(list, ordering, std::move(work));
  return signal_after_step(list, ordering.signal);
}

}  // namespace calrun::shim::level_zero
