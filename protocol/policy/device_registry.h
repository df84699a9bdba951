#pragma once

// The devices of one worker or direct client, whatever the API, and which of them a client's policy gives it. Any
// thread may use it.

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "protocol/base/error.h"
#include "protocol/policy/page.h"

namespace calrun::policy {

struct DeviceFacts {
  enum Kind { kGpu, kCpu, kOther };

  std::string name;
  Kind kind;
  uint64_t total_memory;
  // The bytes of its UUID, by which other processes and APIs know it. Without one, the name and bus id must do.
  std::string uuid = {};
  // As in sysfs, or empty.
  std::string bus_id = {};
  std::string compute_mode = "default";
  // Null if the API cannot tell. It gives nothing while another process has the device to itself.
  std::function<std::optional<uint64_t>()> ask_free_memory = {};
};

struct SharedDevice {
  SharedDevice(DeviceFacts its_facts, Page& its_page, size_t its_index);

  std::optional<uint64_t> free_memory() const;

  const DeviceFacts facts;
  Page& page;
  const size_t index;
  Contention& contention;
  std::atomic_flag has_been_used;
};

// A client's policy cannot be met.
struct Unmet : Error {
  Unmet(const std::string& why, bool for_now) : Error(why), is_for_now(for_now) {}
  bool is_for_now;
};

class DeviceRegistry {
 public:
  DeviceRegistry(Page& its_page, DeviceList& list) : page(its_page), list_(list) {}

  // `describe` is called for a handle that is new.
  SharedDevice& enrol(const void* handle, const std::function<DeviceFacts()>& describe);
  // Those of `visible` that the client is to see, in that order. Throws Unmet.
  std::vector<SharedDevice*> choose(ClientRecord& client, std::vector<SharedDevice*> visible);

  Page& page;

 private:
  size_t claim_record(const DeviceFacts& facts);

  DeviceList& list_;
  std::mutex mutex_;
  std::map<const void*, SharedDevice> devices_;
};

}  // namespace calrun::policy
