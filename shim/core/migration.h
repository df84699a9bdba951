#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "shim/core/fork_snapshot.h"
#include "shim/core/heap.h"

namespace calrun::shim {

// A shared allocation that lives on the device while commands use it, and comes to the host when that touches it. The
// application sees pinned pages at the allocation's address, and they are closed to it while the device has the data.
// Any thread may use it.
class MigratingMemory {
 public:
  enum class Place { kHost, kDevice };
  // Copies the whole allocation to or from the pinned pages, and waits for that.
  using Copy = std::function<void(const std::byte* pinned, Place to)>;

  // The addresses are whole pages that the caller has claimed. It starts on the host.
  static std::shared_ptr<MigratingMemory> show(std::span<std::byte> addresses, Block pinned, Copy copy);
  // When the application frees it. Commands that still name it then move nothing.
  void hide();

  // Before a command that may use it is sent.
  void to_device() {
    if (is_on_host_.load(std::memory_order_acquire)) leave_host();
  }
  static void all_to_device();

 private:
  static bool resolve_fault(const void* address);
  void leave_host();
  bool return_to_host();
  void open_pages();

  std::span<std::byte> addresses_;
  Copy copy_;
  std::mutex mutex_;
  Block pinned_;
  std::atomic<bool> is_on_host_{false};
  std::optional<ForkSnapshot> snapshot_;
  size_t faults_on_host_ = 0;
};

}  // namespace calrun::shim
