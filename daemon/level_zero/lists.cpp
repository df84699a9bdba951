#include "daemon/level_zero/lists.h"
#include "generated/level_zero/ops.h"

namespace calrun::worker::level_zero {

SpareEvents::~SpareEvents() {
  for (ze_event_handle_t event : all_) driver().zeEventDestroy(event);
  for (ze_event_pool_handle_t pool : pools_) driver().zeEventPoolDestroy(pool);
}

ze_event_handle_t SpareEvents::take() {
  constexpr uint32_t kPoolSize = 64;
  if (spare_.empty()) {
    const ze_event_pool_desc_t pool{ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, nullptr, ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                    kPoolSize};
    if (all_.size() == pools_.size() * kPoolSize) {
      pools_.push_back(ask<ze_event_pool_handle_t>(driver().zeEventPoolCreate, context_, &pool, 0, nullptr));
    }
    const ze_event_desc_t event{ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, static_cast<uint32_t>(all_.size() % kPoolSize),
                                ZE_EVENT_SCOPE_FLAG_HOST, ZE_EVENT_SCOPE_FLAG_HOST};
    return all_.emplace_back(ask<ze_event_handle_t>(driver().zeEventCreate, pools_.back(), &event));
  }
  ze_event_handle_t event = spare_.back();
  spare_.pop_back();
  return event;
}

void SpareEvents::give_back(ze_event_handle_t event) {
  if (event != nullptr && driver().zeEventHostReset(event) == ZE_RESULT_SUCCESS) spare_.push_back(event);
}

List::~List() {
  has_passed(UINT64_MAX);
  forget_steps();
}

void List::drop_first_step() {
  events_->give_back(steps_.front().reached);
  events_->give_back(steps_.front().gate);
  steps_.pop_front();
}

void List::forget_steps() {
  while (!steps_.empty()) drop_first_step();
  to_reach_ = to_open_ = 0;
}

void List::append_host_step(uint32_t count, ze_event_handle_t* waits) {
  Step step{events_->take(), events_->take()};
  if (const ze_result_t status = driver().zeCommandListAppendBarrier(handle, step.reached, count, waits)) {
    events_->give_back(step.reached);
    events_->give_back(step.gate);
    throw Failure(status);
  }
  steps_.push_back(step);
  check(driver().zeCommandListAppendBarrier(handle, nullptr, 1, &step.gate));
  if (!is_immediate) check(driver().zeCommandListAppendEventReset(handle, step.gate));
}

ze_result_t List::take_reached() {
  if (to_reach_ >= steps_.size()) return ZE_RESULT_NOT_READY;
  ze_event_handle_t reached = steps_[to_reach_].reached;
  if (const ze_result_t status = driver().zeEventQueryStatus(reached)) return status;
  // The list is past the gates of the earlier ones.
  for (; is_immediate && to_reach_ != 0 && to_open_ != 0; --to_reach_, --to_open_) drop_first_step();
  if (++to_reach_ == steps_.size() && !is_immediate) to_reach_ = 0;
  return driver().zeEventHostReset(reached);
}

void List::open_gate() {
  if (to_open_ >= steps_.size()) return;
  driver().zeEventHostSignal(steps_[to_open_].gate);
  if (++to_open_ == steps_.size() && !is_immediate) to_open_ = 0;
}

void List::open_all_gates() const {
  for (const Step& step : steps_) driver().zeEventHostSignal(step.gate);
}

bool List::write_output() const {
#ifdef CALRUN_HAS_zeCommandListHostSynchronize
  return driver().zeCommandListHostSynchronize(handle, 0) != ZE_RESULT_NOT_READY;
#else
  return true;
#endif
}

uint64_t List::mark() {
  if (has_unmarked_commands) {
    ze_event_handle_t event = events_->take();
    check(driver().zeCommandListAppendBarrier(handle, event, 0, nullptr));
    marks_.push_back(event);
    has_unmarked_commands = false;
  }
  return passed_ + marks_.size();
}

ze_result_t List::has_passed(uint64_t mark) {
  for (; passed_ < mark && !marks_.empty(); ++passed_, marks_.pop_front()) {
    // Unlike a query, this has the driver write kernel output.
    const ze_result_t status = driver().zeEventHostSynchronize(marks_.front(), 0);
    if (status != ZE_RESULT_SUCCESS) return status;
    events_->give_back(marks_.front());
  }
  if (marks_.empty() && !has_unmarked_commands) activity.finish_through();
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
