#pragma once

// What all of a worker's Level Zero clients share. Any thread may use it.

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "daemon/level_zero/driver.h"
#include "daemon/level_zero/exports.h"
#include "daemon/worker/client_link.h"
#include "daemon/worker/reaper.h"
#include "protocol/ipc/shared_layout.h"
#include "protocol/ipc/worker_page.h"

namespace calrun::worker::level_zero {

// The devices as one client sees them.
struct View {
  struct Root {
    ze_driver_handle_t driver;
    ze_device_handle_t handle;
    // Null unless this is a tile.
    ze_device_handle_t card;
  };

  const Root* find(ze_device_handle_t device) const;

  std::vector<Root> roots;
  // A tile's card can be asked for.
  bool is_combined = false;
};

class DriverState {
 public:
  explicit DriverState(WorkerCounters& counters) : counters_(counters) {}

  // Starts the driver on first use, and throws its failure. Each variable is null if it is unset.
  View view_for(ze_init_flags_t flags, const char* mask, const char* hierarchy, const char* pci_order);
  // The one real context of this driver.
  ze_context_handle_t context_of(ze_driver_handle_t real_driver);
  // Counts the clients that have come to this group of engines before.
  uint32_t next_rotation(ze_device_handle_t device, uint32_t ordinal);

  // For the clients that have queues.
  void add_submitter(const std::shared_ptr<ClientLink>& link);
  void remove_submitter(const std::shared_ptr<ClientLink>& link);

  Reaper reaper;
  ExportedFiles exported_files;
  // Until then, nothing has written to the device's memory.
  std::atomic<bool> has_had_queue{false};

 private:
  struct Card {
    ze_driver_handle_t driver;
    ze_device_handle_t handle;
    ze_device_type_t type;
    std::array<uint32_t, 4> pci_address;
    std::vector<ze_device_handle_t> tiles;
  };

  void start();
  bool shows_tiles_as_roots(const char* hierarchy);

  WorkerCounters& counters_;
  std::mutex mutex_;
  std::vector<Card> cards_;
  std::map<std::optional<std::string>, bool> flatness_;
  std::map<ze_driver_handle_t, ze_context_handle_t> contexts_;
  std::map<std::pair<ze_device_handle_t, uint32_t>, uint32_t> rotations_;
  std::set<std::shared_ptr<ClientLink>> submitters_;
};

}  // namespace calrun::worker::level_zero
