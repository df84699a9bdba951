#pragma once

// Chooses one API's route for this process, at the first call that needs the driver, and points the front at it.

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "protocol/config/api.h"
#include "protocol/config/client_policy.h"
#include "protocol/ipc/commands.h"

namespace calrun::shim {

// They are sorted by name.
struct EntryPoint {
  const char* name;
  size_t offset;  // In the API's table.
  void* direct;   // Records the call, and runs its hook if it has one.
  bool is_hooked;
  bool is_refused;  // By the shared route.
};

// Why sharing would fail.
struct Sign {
  std::string reason;
  // The user is told, without asking for more of the log.
  bool is_surprising = true;
};

// What CAL_ROUTE says at this moment.
Route asked_route();

// It is never destroyed, and a forked child keeps its parent's choice.
class Router {
 public:
  struct Tables {
    std::span<const EntryPoint> entry_points;
    const void* shared;
    void* vendor;
    void* routed;
  };

  Router(const BuiltApi& its_api, Tables tables) : built(its_api), api(built.descriptor), tables_(tables) {}
  virtual ~Router() = default;

  // Returns the table that is to take the call of `function`.
  const void* choose(std::string_view function) noexcept;
  // For the vendor's loader, which has found calrun as a driver and so cannot be pointed at any other. False, with a
  // line on stderr, if the route is to be direct.
  bool choose_shared();

  // kAuto until it is chosen.
  Route route() const { return route_; }
  Route expected_route() const { return route_ != Route::kAuto ? route_.load() : asked_route(); }
  // For the direct route.
  const Sign& sign() const { return sign_; }

  // Opens the vendor's library, as `caller` would by that name, and fills its table. Null if there is none.
  void* open_vendor(const char* name = nullptr, const void* caller = nullptr);
  void* opened_vendor() const { return vendor_; }
  // What the program is to get when it opens that library itself: true for the front's functions ahead of its own.
  virtual bool stands_in() { return expected_route() != Route::kShared; }

  const EntryPoint* find(std::string_view name) const;
  void* vendors(const EntryPoint& entry) const { return slot(tables_.vendor, entry); }
  bool goes_straight_to_vendor(const EntryPoint& entry) const { return slot(tables_.routed, entry) == vendors(entry); }
  std::span<const EntryPoint> entry_points() const { return tables_.entry_points; }

  const BuiltApi& built;
  const ApiDescriptor& api;

 protected:
  virtual std::optional<Sign> find_sign(std::string_view /*function*/) { return std::nullopt; }
  // Asked only if there is no other, because it may use the service. Throws Disconnected.
  virtual std::optional<Sign> find_sign_in_worker() { return std::nullopt; }
  virtual void* load_vendor(const char* name, const void* caller);
  // Before any call goes that way.
  virtual void prepare_direct() {}
  virtual void prepare_shared() {}
  // Whether no direct call may go straight to the vendor's function.
  virtual bool sees_every_call() const { return false; }
  virtual void* shared_function(const EntryPoint& entry) { return slot(tables_.shared, entry); }
  // Whether an object that is bound to this function will need what the shared route lacks. Most libraries wrap the
  // whole of an API, and ask what a device has, so by default only the program's own bindings count.
  virtual bool needs_direct(std::string_view function, bool is_program) const {
    const EntryPoint* entry = find(function);
    return is_program && entry != nullptr && entry->is_refused;
  }

 private:
  static void*& slot(const void* table, const EntryPoint& entry) {
    return *reinterpret_cast<void**>(reinterpret_cast<uintptr_t>(table) + entry.offset);
  }
  std::optional<Sign> find_common_sign(std::string_view function) const;
  std::optional<Sign> find_last_sign();
  void commit(const std::optional<Sign>& sign);

  const Tables tables_;
  std::atomic<Route> route_{Route::kAuto};
  std::atomic<void*> vendor_{nullptr};
  bool is_preparing_ = false;
  Sign sign_;
};

}  // namespace calrun::shim
