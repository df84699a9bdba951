#include "daemon/worker/tenant.h"

#include <gtest/gtest.h>

#include <future>

#include "protocol/base/text.h"
#include "protocol/config/settings.h"
#include "protocol/ipc/shared_memory.h"

namespace calrun::worker {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

struct Tenants : ::testing::Test {
  std::unique_ptr<Tenant> admit(size_t slot_index, ClientPolicy client_policy = {}) {
    page->slots = 4;
    page->clients.at(slot_index).account = 1;
    page->clients.at(slot_index).client_policy = client_policy;
    auto tenant = std::make_unique<Tenant>(worker, page->clients.at(slot_index), session.as<SessionLayout>());
    tenant->admit({&device});
    return tenant;
  }
  // Of a client whose earlier kernels are never known to have finished.
  size_t fences_in_a_flood(Tenant& tenant) {
    size_t fences = 0;
    tenant.record.running = 1;
    for (int launch = 0; launch < 1000; ++launch)
      tenant.scheduler.before_launch(device.contention, [&] { return ++fences, [] { return true; }; });
    return fences;
  }

  std::unique_ptr<WorkerCounters> counters = std::make_unique<WorkerCounters>();
  std::unique_ptr<policy::Page> page = std::make_unique<policy::Page>();
  SharedMemory session{create_sealed_file("test", sizeof(SessionLayout))};
  WorkerState worker{*counters, *page, 4 * kMiB};
  SharedDevice& device = worker.registry.enrol(this, [] {
    return policy::DeviceFacts{"test", policy::DeviceFacts::kGpu, 64 * kMiB};
  });
};

TEST_F(Tenants, ALoneClientMeetsNoFenceWhateverItsPriorityAndARivalsDepartureEndsThem) {
  const auto lone = admit(0, {.memory_limit = {}, .priority = Priority::kLow});
  EXPECT_EQ(fences_in_a_flood(*lone), 0U);
  const auto rival = admit(1, {.memory_limit = {}, .priority = Priority::kLow});
  EXPECT_GT(fences_in_a_flood(*rival), 0U);
  policy::forget_launches(*page, 1);
  EXPECT_EQ(fences_in_a_flood(*lone), 0U);
}

TEST_F(Tenants, AFenceThatIsNeverPassedHoldsAClientUpOnlyOnce) {
  const auto held = admit(0);
  const auto rival = admit(1);
  fences_in_a_flood(*rival);
  size_t fences = 0;
  held->record.running = 1;
  for (int launch = 0; launch < 10000; ++launch)
    held->scheduler.before_launch(device.contention, [&] { return ++fences, [] { return false; }; });
  EXPECT_EQ(fences, 2U);
}

TEST_F(Tenants, ThreadsThatChargeAndCacheAtOnceKeepToTheLimitAndLeaveNothing) {
  const auto churn = [&](size_t slot_index) {
    for (int round = 0; round < 100; ++round) {
      const auto tenant = admit(slot_index, {.memory_limit = {4 * kMiB}});
      const Tenant::Charge charge = tenant->charge(device, kMiB, -1);
      EXPECT_LE(page->memory_of_workload(1), 4 * kMiB);
      const auto old = tenant->take_cached({&device, kMiB});
      const auto memory = old ? std::static_pointer_cast<size_t>(old->hold) : std::make_shared<size_t>(0);
      EXPECT_EQ(std::exchange(*memory, slot_index + 1), 0U);
      tenant->cache({&device, kMiB}, {0, memory, [word = memory.get()] { return (*word = 0) == 0; }});
      if (round % 16 == 0) worker.cache.release_all();
    }
  };
  std::array<std::future<void>, 4> threads;
  for (size_t slot_index = 0; slot_index < threads.size(); ++slot_index)
    threads.at(slot_index) = std::async(std::launch::async, churn, slot_index);
  for (auto& thread : threads) thread.get();
  worker.cache.release_all();
  EXPECT_EQ(page->memory_of_workload(1) + page->memory_held_on(device.index) + worker.cache.bytes_on(device), 0U);
}

TEST(Amounts, TakeBinaryUnitsInAnySpelling) {
  for (const char* given : {"1536M", "1.5g", "1.5 GiB", "1536MB", "1572864k", "1610612736"})
    EXPECT_EQ(read_settings({{"CAL_MEMORY_LIMIT", given}}).memory_limit.bytes, 1536 * kMiB) << given;
  EXPECT_EQ(read_settings({{"CAL_MEMORY_LIMIT", "12.5 %"}}).memory_limit.of(800), 100U);
  for (const char* given : {"1,5G", "-1G", "nan", "inf", "0%", "G", "4", "1e9", "99999999T"})
    EXPECT_THROW(read_settings({{"CAL_MEMORY_LIMIT", given}}), Error) << given;
}

TEST(Printable, KeepsLettersAndNothingThatDrivesATerminal) {
  EXPECT_EQ(printable("é漢\033[2J\n\xc2\x9b\xff\xe2\x80\xa8z\xe6"), "é漢?[2J????z?");
}

}  // namespace
}  // namespace calrun::worker
