#include "shim/direct/client.h"

#include <thread>

#include "protocol/base/log.h"
#include "shim/core/call_scope.h"
#include "shim/core/first_time.h"
#include "shim/core/runtime_options.h"
#include "shim/core/threads.h"

namespace calrun::shim {

void Charges::add(uint64_t handle, Charge charge, const void* owner) {
  const std::lock_guard lock(mutex_);
  entries_.insert_or_assign(handle, Entry{std::move(charge), owner});
}

Charge Charges::find(uint64_t handle) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(handle);
  return found != entries_.end() ? found->second.charge : nullptr;
}

void Charges::erase(uint64_t handle) {
  const std::lock_guard lock(mutex_);
  entries_.erase(handle);
}

void Charges::erase_owned_by(const void* owner) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.owner == owner; });
}

DirectClient::DirectClient(const Router& router)
    : lost_(router.built.codes.device_lost),
      memory_(shake_hands(router), policy::kBytesBeforeSlots),
      page_(memory_.as<policy::Page>()),
      record(page_.clients.at(slot_)),
      registry(page_, record.known_devices),
      tenant(registry, record) {
  const Sign& sign = router.sign();
  const std::string line = text("{} goes direct, with a context of its own: {}", router.api.title, sign.reason);
  sign.is_surprising ? log::warning("{}", line) : log::info("{}", line);
  CallScope::note_direct(router.api.id);
  note_direct_route();
}

Descriptor DirectClient::shake_hands(const Router& router) {
  try {
    settings = settings_for_joining(environment);
    Hello hello = hello_of(router.api.id, settings, environment);
    hello.client_policy.route = Route::kDirect;
    if (!router.api.has_checkpoints && hello.client_policy.suspends_itself()) {
      log::warning("--suspend-after and --oversubscribe do nothing for {} on the direct route", router.api.title);
      hello.client_policy.oversubscribes = 0;
    }
    hello.reason = router.sign().reason;
    hello.wants_mps = settings.mps && router.api.has_mps;
    Message welcome = join_service(socket_, settings, environment, hello);
    Reader fields(welcome.payload);
    slot_ = fields.get<uint32_t>();
    mps_directory = fields.get_text();
    mps_problem = fields.get_text();
    return std::move(welcome.attachment);
  } catch (const std::exception& error) {
    if (is_first_time(error.what())) log::critical("{}", error.what());
    throw Disconnected();
  }
}

std::vector<SharedDevice*> DirectClient::admit(const std::function<std::vector<SharedDevice*>()>& list_devices) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
    require_not_evicted();
    try {
      return tenant.admit(list_devices());
    } catch (const policy::Unmet& unmet) {
      report_unmet(unmet.what(), unmet.is_for_now);
    }
  }
}

void DirectClient::follow(Fence fence) {
  if (!fence) return;
  std::call_once(has_watcher_, [&] {
    // Its fences must go before the driver does.
    at_exit([this] { tenant.scheduler.clear(); });
    start_thread("calrun-limit", [this] { watch_work(); });
  });
  tenant.scheduler.follow(std::move(fence));
  note_work();
  if (is_followed_.exchange(1) == 0) futex_wake_all(is_followed_);
}

void DirectClient::watch_work() {
  using namespace std::chrono_literals;
  for (;; futex_wait(is_followed_, 0, kForever)) {
    for (const Clock::time_point start = Clock::now(); is_followed_ != 0;) {
      std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - start) / 32, 100us, 2ms));
      is_followed_ = 0;
      if (tenant.scheduler.has_finished()) {
        note_end_of_work();
      } else {
        is_followed_ = 1;
      }
    }
  }
}

void DirectClient::fail_as_evicted() const {
  const char* line = "this process was evicted with calrun --kill, so it can no longer use the device";
  if (is_first_time(line)) log::error("{}", line);
  throw Failure(lost_);
}

}  // namespace calrun::shim
