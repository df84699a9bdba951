#include "protocol/policy/scheduler.h"

#include <gtest/gtest.h>

#include <thread>

namespace calrun::policy {
namespace {

// A client whose every batch outlasts its slice.
struct SlowLauncher {
  // Returns whether it met a fence.
  bool launch(Contention& device) {
    bool is_fenced = false;
    scheduler.before_launch(device, [&]() -> Scheduler::Fence {
      is_fenced = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
      return [] { return true; };
    });
    record.running = 1;
    return is_fenced;
  }
  void wait() { record.running = 0; }

  Page& page;
  ClientRecord& record = page.clients.at(page.slots++);
  Scheduler scheduler{page, record};
};

// The size that the flood's batches drain at, while `beside` runs between its launches.
int settled_batch(Contention& device, SlowLauncher& flood, const std::function<void()>& beside) {
  int batch = 0;
  for (int fences = 0; fences < 8; ++fences) {
    for (batch = 1; !flood.launch(device) && batch < 10000; ++batch) beside();
  }
  return batch;
}

TEST(Scheduler, AFloodGetsSmallBatchesOnlyBesideAPeerThatKeepsWaiting) {
  const auto page = std::make_unique<Page>();
  Contention& device = page->devices.front().contention;
  SlowLauncher flood{*page};
  SlowLauncher peer{*page};
  EXPECT_EQ(settled_batch(device, flood, [] {}), 10000);
  EXPECT_EQ(settled_batch(device, flood, [&] { peer.launch(device); }), 32);
  const auto launch_and_wait = [&] {
    peer.wait();
    peer.launch(device);
  };
  EXPECT_EQ(settled_batch(device, flood, launch_and_wait), 1);

  flood.wait();
  for (int launch = 0; launch < 32; ++launch) EXPECT_FALSE(flood.launch(device)) << "after a wait, launch " << launch;
}

}  // namespace
}  // namespace calrun::policy
