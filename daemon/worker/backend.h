#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "daemon/worker/api_session.h"

namespace calrun::worker {

// The API that a worker serves.
struct Backend {
  const BuiltApi& api;
  // Any session's thread may call it.
  std::function<std::unique_ptr<ApiSession>(std::shared_ptr<ClientLink> link, Tenant& tenant)> open;
};

// For an API whose clients share a `DriverState`, which is made for the first of them.
template <class DriverState, class Client>
Backend backend_of(const BuiltApi& api) {
  struct Shared {
    std::mutex mutex;
    std::optional<DriverState> state;
  };
  return {api, [shared = std::make_shared<Shared>()](std::shared_ptr<ClientLink> link, Tenant& tenant) {
            const std::lock_guard lock(shared->mutex);
            if (!shared->state) shared->state.emplace(tenant.worker.counters);
            return std::make_unique<Client>(*shared->state, std::move(link), tenant);
          }};
}

}  // namespace calrun::worker
