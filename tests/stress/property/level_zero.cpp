// Random Level Zero calls, valid and not.

#include <utility>

#include "tests/level_zero/support/compute.h"
#include "tests/stress/property/sequence.h"

#define APPEND(function, ...) append(#function, function, __VA_ARGS__)

namespace calrun::test::property {
namespace {

using namespace ze;

struct SharedContext : Compute {
  ze_module_handle_t module = load_module("basic.spv");
  ze_kernel_handle_t increment = make_kernel(module, "increment");
  ze_command_list_handle_t immediate = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
  int* tally = allocate_with(Kind::kDevice, Ints(kTallyItems));
};

class LevelZeroActor : public Actor {
 public:
  LevelZeroActor(SharedContext& shared, unsigned seed, unsigned place)
      : Actor(seed, place), shared_(shared), own_(shared.device, shared.context) {}

 private:
  template <class Function, class... Arguments>
  bool append(const char* name, Function* function, Arguments... arguments) {
    using Waits = std::pair<uint32_t, ze_event_handle_t*>;
    const auto [count, waits] = mostly(pick<Waits>({{0, nullptr}, {1, &signalled_}}), {{1, nullptr}});
    const bool appended = call(name, function, list_, arguments..., nullptr, count, waits);
    append_barrier(list_);
    return appended;
  }

  void start() override {
    CALL(zeEventHostSignal, signalled_);
    pinned_ = own_.allocate<char>(place_ == 1 ? Kind::kShared : Kind::kHost, kHostCapacity);
    scribble(pinned_, kHostCapacity);
    for (char*& buffer : buffers_) buffer = new_buffer();
  }

  void stop() override {
    for (char* buffer : buffers_) CALL(zeMemFree, own_.context, buffer);
    noted("release", own_.release());
  }

  char* new_buffer() {
    void* made = nullptr;
    ok(own_.try_allocate(Kind::kDevice, kCapacity, 0, &made));
    append_copy(list_, made, pinned_, kCapacity);
    append_barrier(list_);
    return static_cast<char*>(made);
  }
  char* any_host_memory() { return mostly(host_memory(one_in(2)), {nullptr}); }

  void command() override {
    const size_t side = below(2);
    const auto [offset, size] = any_range();
    char* device = buffers_.at(side) + offset;
    char* other = buffers_.at(1 - side) + valid_range().offset;
    const size_t choice = below(12);
    if (choice < 2) {
      APPEND(zeCommandListAppendMemoryCopy, device, any_host_memory(), size);
    } else if (choice < 5) {
      char* host = any_host_memory();
      if (APPEND(zeCommandListAppendMemoryCopy, host, device, size) && one_in(2)) {
        APPEND(zeCommandListAppendMemoryCopy, other, host, size);
      }
    } else if (choice == 5) {
      const auto [to, from] = one_in(2) ? std::pair(other, device) : std::pair{host_memory(side), host_memory(!side)};
      APPEND(zeCommandListAppendMemoryCopy, to, from, size);
    } else if (choice < 8) {
      std::array<char, 512> pattern{};
      scribble(pattern.data(), pattern.size());
      APPEND(zeCommandListAppendMemoryFill, one_in(3) ? any_host_memory() : device, mostly(pattern.data(), {nullptr}),
             mostly(pick({1, 4}), {0, 3, 16, 512}), size);
    } else if (choice < 10) {
      rectangle(device, one_in(3) ? other : any_host_memory(), size);
    } else {
      launch(one_in(4) ? pinned_ : buffers_.at(side));
    }
  }

  void rectangle(char* to, char* from, size_t size) {
    if (one_in(2)) std::swap(to, from);
    const uint32_t width = size / 16;
    const ze_copy_region_t source{pick({0U, 1U}), pick({0U, 1U}), 0, width, mostly(3U, {0, 1}), pick({0U, 1U, 2U})};
    const ze_copy_region_t target{0, 0, 0, mostly(width, {width + 1}), source.height, source.depth};
    note("rectangle " + describe(source.originX, source.originY, width, source.height, source.depth, target.width));
    APPEND(zeCommandListAppendMemoryCopyRegion, to, mostly(&target, {nullptr}), width, 3 * width, from, &source,
           width + 1, 4 * (width + 1));
  }

  void launch(char* buffer) {
    const char* data = buffer + 4 * below(64);
    const uint64_t value = below(1000);
    ze_kernel_handle_t kernel = one_in(2) ? fill_ : increment_;
    // Always set, because the last one may have been freed or handed over.
    CALL(zeKernelSetArgumentValue, kernel, 0, sizeof data, &data);
    if (!one_in(4)) CALL(zeKernelSetArgumentValue, kernel, mostly(1, {2}), mostly(4, {0, 2, 8}), &value);
    if (one_in(5)) CALL(zeKernelSetGroupSize, kernel, pick({kGroupSize, 0U, 4096U}), 1, 1);
    const ze_group_count_t groups{mostly<uint32_t>(std::min<size_t>(valid_range().size / 128 + 1, 512), {0}), 1, 1};
    note("launch " + describe(groups.groupCountX));
    APPEND(zeCommandListAppendLaunchKernel, mostly(kernel, {nullptr}), mostly(&groups, {nullptr}));
  }

  void manage() override {
    char*& buffer = buffers_.at(below(2));
    const size_t choice = below(6);
    if (choice == 0) {
      settle();
      CALL(zeMemFree, own_.context, std::exchange(buffer, new_buffer()));
    } else if (choice < 3) {
      use_memory_briefly(buffer, any_range().size);
    } else if (choice == 3) {
      auto description = blank<ze_event_desc_t>();
      description.index = pick({3, 3, 4});
      description.signal = mostly(0, {77});
      ze_event_handle_t made = nullptr;
      if (!CALL(zeEventCreate, pool_, &description, mostly(&made, {nullptr}))) return;
      for (const bool signals : {true, false}) {
        CALL(zeEventHostSynchronize, made, pick({0, 1000}));
        signals ? CALL(zeEventHostSignal, made) : CALL(zeEventHostReset, made);
        CALL(zeEventQueryStatus, made);
      }
      CALL(zeEventDestroy, made);
      // It still has events.
      CALL(zeEventPoolDestroy, pool_);
    } else if (choice == 4) {
      auto description = blank<ze_kernel_desc_t>();
      description.pKernelName = pick<const char*>({"fill", "absent", nullptr});
      ze_kernel_handle_t made = nullptr;
      if (CALL(zeKernelCreate, shared_.module, &description, mostly(&made, {nullptr}))) CALL(zeKernelDestroy, made);
    } else {
      // One is open, and the other immediate.
      auto* unfit = pick({own_.list, immediate_});
      CALL(zeCommandQueueExecuteCommandLists, own_.queue, mostly(1, {0}), &unfit, nullptr);
    }
  }

  void use_memory_briefly(char* buffer, size_t size) {
    const Kind kind = pick({Kind::kDevice, Kind::kHost, Kind::kShared});
    const size_t alignment = mostly(0, {3, 64, 4096});
    const size_t asked = mostly(size, {size_t{1} << 50});
    void* made = nullptr;
    if (!noted("allocate", own_.try_allocate(kind, asked, alignment, mostly(&made, {nullptr})),
               name_of(kind) + (", " + describe(asked, alignment)))) {
      return;
    }
    if (APPEND(zeCommandListAppendMemoryCopy, made, buffer + 1, size))
      APPEND(zeCommandListAppendMemoryCopy, buffer, made, size);
    settle();
    size_t answer = 0;
    CALL(zeMemGetAddressRange, own_.context, made, nullptr, &answer);
    note("answer " + describe(answer));
    CALL(zeMemFree, own_.context, made);
  }

  void submit_recorded() {
    CALL(zeCommandListClose, list_);
    if (one_in(4)) CALL(zeCommandListAppendBarrier, list_, nullptr, 0, nullptr);
    CALL(zeCommandQueueExecuteCommandLists, own_.queue, 1, &list_, fence_);
    list_ = immediate_;
    submitted_ = true;
  }

  void await_submitted() {
    if (one_in(3)) poll("zeFenceQueryStatus", ZE_RESULT_NOT_READY, [&] { return zeFenceQueryStatus(fence_); });
    one_in(2) ? CALL(zeFenceHostSynchronize, fence_, kPatience) : CALL(zeCommandQueueSynchronize, own_.queue, kForever);
    CALL(zeFenceReset, fence_);
    CALL(zeFenceQueryStatus, fence_);
  }

  // Also chooses whether the next commands are recorded or immediate.
  void settle() override {
    if (list_ == immediate_) {
      CALL(zeCommandListAppendBarrier, list_, done_, 0, nullptr);
      if (one_in(2)) CALL(zeEventHostSynchronize, done_, pick({kPatience, kForever}));
      poll("zeEventQueryStatus", ZE_RESULT_NOT_READY, [&] { return zeEventQueryStatus(done_); });
      CALL(zeEventHostReset, done_);
    } else {
      submit_recorded();
      if (one_in(3)) {
        // Each execution must read the host's memory anew.
        await_submitted();
        scribble(host_memory(false), valid_range().size);
        CALL(zeCommandQueueExecuteCommandLists, own_.queue, 1, &own_.list, fence_);
      }
    }
    if (std::exchange(submitted_, false)) {
      await_submitted();
      CALL(zeCommandListReset, own_.list);
    }
    list_ = pick({own_.list, immediate_});
  }

  void close_gate() override { CALL(zeCommandListAppendWaitOnEvents, list_, 1, &gate_); }
  void open_gate(Actor& owner) override { CALL(zeEventHostSignal, static_cast<LevelZeroActor&>(owner).gate_); }
  void offer() override {
    offered_buffer_ = buffers_[0];
    CALL(zeCommandListAppendSignalEvent, list_, offered_event_);
    if (list_ != immediate_) submit_recorded();
    CALL(zeEventQueryStatus, offered_event_);
  }
  void await_offer() override { CALL(zeEventHostSynchronize, offered_event_, kForever); }
  void take_offer(Actor& owner) override {
    const auto& giver = static_cast<LevelZeroActor&>(owner);
    buffers_[0] = giver.offered_buffer_;
    std::array waits{offered_event_, giver.offered_event_};
    CALL(zeCommandListAppendMemoryCopy, list_, ordinary_.data(), buffers_[0], kCapacity, nullptr, 2, waits.data());
  }
  void drop_gate() override {
    for (ze_event_handle_t event : {gate_, offered_event_}) CALL(zeEventHostReset, event);
  }

  void add_to_tally() override {
    set_arguments(shared_.increment, shared_.tally + below(kTallyItems - kGroupSize));
    append_launch(shared_.immediate, shared_.increment, {1, 1, 1});
    append_barrier(shared_.immediate);
  }
  void read_tally() override {
    append_copy(shared_.immediate, ordinary_.data(), shared_.tally, kTallyItems * sizeof(int), {.signal = done_});
    CALL(zeEventHostSynchronize, done_, kForever);
  }

  SharedContext& shared_;
  Compute own_;
  ze_command_list_handle_t immediate_ = own_.make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
  ze_command_list_handle_t list_ = immediate_;
  bool submitted_ = false;
  ze_fence_handle_t fence_ = own_.make_fence();
  ze_kernel_handle_t fill_ = own_.make_kernel(shared_.module, "fill");
  ze_kernel_handle_t increment_ = own_.make_kernel(shared_.module, "increment");
  ze_event_pool_handle_t pool_ = own_.make_pool(4);
  ze_event_handle_t done_ = own_.make_event(pool_, 0), gate_ = own_.make_event(pool_, 1);
  ze_event_handle_t offered_event_ = own_.make_event(pool_, 2), signalled_ = own_.make_event();
  std::array<char*, 2> buffers_{};
  char* offered_buffer_ = nullptr;
};

}  // namespace
}  // namespace calrun::test::property

int main(int argc, char** argv) {
  using namespace calrun::test::property;
  return run<SharedContext, LevelZeroActor>(argc, argv);
}
