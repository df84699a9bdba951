// Both ends of a session, over an API that needs no driver.

#include <gtest/gtest.h>

#include <deque>
#include <future>
#include <numeric>

#include "daemon/worker/activity.h"
#include "generated/opencl/ops.h"
#include "protocol/ipc/fields.h"
#include "protocol/policy/fault_attribution.h"
#include "shim/opencl/object_ids.h"
#include "tests/support/inner_service.h"

namespace calrun::test {
namespace {

enum EchoOp : uint16_t {
  kEcho,
  kEchoLater,
  kAdd,
  kTotal,
  kSignal,
  kFail,
  kQueue,
  kRunOut,
  kMake,
  kRelease,
  kBlockOn,
  kWaitForTotal,
  kPrint
};

struct EchoDevice {
  std::atomic<bool> is_running{true};
  std::atomic<size_t> queued{0};
  std::atomic<int> blocked{0};
  std::atomic<int> released{0};
};

class EchoSession : public worker::ApiSession {
 public:
  EchoSession(std::shared_ptr<worker::ClientLink> its_link, worker::Tenant& its_tenant, EchoDevice& device)
      : ApiSession(opencl::kBuiltApi, {[](worker::ObjectKey /*key*/) { return -2; }, -3, -4}, std::move(its_link),
                   its_tenant),
        device_(device) {}

  int32_t execute(worker::Request& request) override {
    switch (request.op) {
      case kEcho:
        request.out.put_array(request.in.get_array());
        return 0;
      case kEchoLater:
        return worker::blocking([number = request.in.get<int32_t>()] { return number; });
      case kMake:
        objects.own({0, 1}, [this] { return ++device_.released, 0; });
        return 0;
      case kRelease:
        objects.destroy({0, 1});
        return 0;
      case kBlockOn:
        objects.get({0, 1});
        return worker::blocking([&] {
          ++device_.blocked;
          while (!device_.is_running) std::this_thread::yield();
          return 0;
        });
      case kWaitForTotal:
        wait_until([&] { return total_ != 0; });
        return 0;
      case kPrint:
        tenant.worker.output_router.enrol(link);
        lease_ = lease_ ? nullptr : lease_output();
        return 0;
      case kAdd:
        total_ += request.in.get<uint64_t>();
        return 0;
      case kTotal:
        request.out.put(total_);
        return 0;
      case kSignal:
        worker::run_in_background(
            [token = std::make_shared<worker::CompletionToken>(take_token(request.in))] { token->signal(7); });
        return 0;
      case kQueue:
        ++device_.queued;
        if (backlog.wants_sample()) backlog.follow([this] { return device_.is_running.load(); });
        return 0;
      case kRunOut:
        throw std::bad_alloc();
      default:
        return -1;
    }
  }
  std::string describe_driver() override { return "echo"; }
  bool may_hold_commands() const override { return false; }

 private:
  void unblock() override { device_.is_running = true; }
  bool is_want_of_memory(int32_t /*status*/) const override { return false; }

  worker::OutputRouter::Lease lease_;
  EchoDevice& device_;
  uint64_t total_ = 0;
};

struct Sessions : ::testing::Test {
  void TearDown() override {
    client.reset();
    EXPECT_TRUE(service.await_release());
  }
  template <class Work>
  static void on_four_threads(const Work& work) {
    std::array<std::future<void>, 4> threads;
    for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::async(std::launch::async, work, i);
    for (auto& thread : threads) thread.get();
  }
  uint64_t total() const { return client->call(kTotal, {}).payload.get<uint64_t>(); }

  EchoDevice device;
  worker::Backend backend{opencl::kBuiltApi, [this](std::shared_ptr<worker::ClientLink> link, worker::Tenant& tenant) {
                            return std::make_unique<EchoSession>(std::move(link), tenant, device);
                          }};
  std::unique_ptr<WorkerCounters> counters = std::make_unique<WorkerCounters>();
  InnerService service{backend, *counters};
  std::unique_ptr<shim::Connection> client = service.connect();
};

TEST_F(Sessions, EachThreadGetsItsOwnReplyOfAnySize) {
  on_four_threads([&](size_t thread) {
    for (size_t size = 1; size < 100000; size += size / 8 + 1) {
      const std::vector<size_t> sent(size, thread + size);
      Writer payload;
      payload.put_array(sent);
      shim::Reply reply = client->call(kEcho, payload.bytes());
      const auto echo = reply.payload.get_array<size_t>();
      ASSERT_TRUE(std::equal(echo.begin(), echo.end(), sent.begin(), sent.end()));
    }
  });
}

TEST_F(Sessions, PostedCommandsOfManyThreadsAllArriveThoughTheRingFills) {
  on_four_threads([&](size_t /*thread*/) {
    for (uint64_t number = 1; number <= 20000; ++number) client->post(kAdd, bytes_of(number));
  });
  EXPECT_EQ(total(), uint64_t{4} * 20000 * 20001 / 2);
}

TEST_F(Sessions, AnswersAndTokensFromOtherThreadsReachTheirOwners) {
  on_four_threads([&](size_t thread) {
    for (uint64_t round = 0; round < 200; ++round) {
      ASSERT_EQ(client->call(kEchoLater, bytes_of(round * 4 + thread)).status, round * 4 + thread);
      int32_t seen = 0;
      const shim::Completion done(client->completions());
      const auto note = [&](int32_t status) { seen = status; };
      client->post(kSignal, bytes_of(client->host_copies().expect(done.token(Queueing::kHostCopy), note)));
      client->await(done);
      ASSERT_EQ(seen, 7);
    }
  });
}

TEST_F(Sessions, ABlockedCallHoldsUpNoOtherThreadAndKeepsItsObject) {
  client->call(kMake, {});
  device.is_running = false;
  auto blocked = std::async(std::launch::async, [&] { return client->call(kBlockOn, {}).status; });
  while (device.blocked == 0) std::this_thread::yield();
  EXPECT_EQ(client->call(kRelease, {}).status, 0);
  EXPECT_EQ(client->call(kRelease, {}).status, -2);
  EXPECT_EQ(device.released, 0);
  device.is_running = true;
  EXPECT_EQ(blocked.get(), 0);
  EXPECT_EQ(device.released, 1);
}

TEST_F(Sessions, ACallCanWaitForALaterCommand) {
  auto waiting = std::async(std::launch::async, [&] { return client->call(kWaitForTotal, {}).status; });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  client->post(kAdd, bytes_of(uint64_t{1}));
  EXPECT_EQ(waiting.get(), 0);
}

TEST_F(Sessions, AWaitForAnotherClientsOutputHoldsUpNoOtherThread) {
  auto neighbour = service.connect();
  EXPECT_TRUE(neighbour->call(kPrint, {}).validates);
  auto waiting = std::async(std::launch::async, [&] { return client->call(kPrint, {}).validates; });
  while (!client->channel().layout().shares_output) std::this_thread::yield();
  EXPECT_EQ(total(), 0U);
  EXPECT_EQ(waiting.wait_for(Timeout::zero()), std::future_status::timeout);
  neighbour->call(kPrint, {});
  EXPECT_FALSE(waiting.get());
  neighbour.reset();
  EXPECT_TRUE(service.await_release());
}

TEST_F(Sessions, APostedFailureIsReportedOnce) {
  client->post(kFail, {});
  total();
  EXPECT_EQ(client->take_deferred_error(), -1);
  EXPECT_FALSE(client->take_deferred_error());
}

TEST_F(Sessions, RunningOutOfMemoryFailsOnlyThatCall) {
  EXPECT_THROW(client->call(kRunOut, {}), Error);
  EXPECT_EQ(total(), 0U);
}

TEST_F(Sessions, AFloodOfWorkWaitsForTheDeviceAndLosesNothing) {
  constexpr size_t kFlood = 2 * limits::kQueuedCommands;
  device.is_running = false;
  auto flood = std::async(std::launch::async, [&] {
    for (size_t i = 0; i < kFlood; ++i) client->post(kQueue, {});
    total();
  });
  while (device.queued < limits::kQueuedCommands) std::this_thread::yield();
  EXPECT_EQ(flood.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_LE(device.queued, limits::kQueuedCommands + worker::Backlog::kSpacing);
  device.is_running = true;
  flood.get();
  EXPECT_EQ(device.queued, kFlood);
}

TEST_F(Sessions, ADroppedClientsVeryNextPostFailsAndItsNeighbourGoesOn) {
  const auto rogue = service.connect();
  rogue->post(kAdd, {});
  ASSERT_TRUE(service.await_release());
  EXPECT_THROW(rogue->post(kAdd, bytes_of(uint64_t{1})), shim::Disconnected);
  EXPECT_EQ(total(), 0U);
}

TEST(Backlog, TakesMoreOfWhatMayBeHeldAndGivesUpOnlyWhenNothingFinishes) {
  using namespace std::chrono_literals;
  worker::Backlog backlog;
  size_t samples = 0;
  size_t finished = 0;
  const Clock::time_point start = Clock::now();
  const auto fill = [&](bool may_be_held, Clock::time_point now) {
    while (!backlog.is_full(may_be_held, now)) backlog.follow([&, own = ++samples] { return own <= finished; });
    return (samples - finished) * worker::Backlog::kSpacing;
  };
  EXPECT_NEAR(fill(false, start), limits::kQueuedCommands, worker::Backlog::kSpacing);
  EXPECT_TRUE(backlog.is_full(false, start + 24h));
  EXPECT_NEAR(fill(true, start), limits::kHeldCommands, worker::Backlog::kSpacing);
  ++finished;
  fill(true, start + 9s);
  EXPECT_TRUE(backlog.is_full(true, start + 18s));
  EXPECT_THROW(backlog.is_full(true, start + 20s), Error);
}

TEST(Limits, IdsRunOutAndComeBack) {
  shim::opencl::ObjectIds ids;
  for (uint32_t i = 0; i < limits::kObjects; ++i) ids.take();
  EXPECT_THROW(ids.take(), Error);
  ids.give_back({5, 1});
  EXPECT_EQ(ids.take(), (opencl::ObjectId{5, 2}));
}

TEST(FaultAttribution, NamesThoseWithUnfinishedKernelsAtTheFirstFault) {
  const auto counters = std::make_unique<WorkerCounters>();
  const auto page = std::make_unique<policy::Page>();
  page->slots = 4;
  std::deque<worker::Activity> queues;
  for (int slot_index = 0; slot_index < 4; ++slot_index) {
    page->clients.at(slot_index).pid = 100 + slot_index;
    page->clients.at(slot_index).account = 1;
    // The last is another worker's.
    page->clients.at(slot_index).worker = slot_index < 3 ? 7 : 8;
    queues.emplace_back(std::make_shared<worker::ClientLink>(create_sealed_file("test", sizeof(SessionLayout)), *page,
                                                             page->clients.at(slot_index)));
    queues.back().launch(5);
  }
  queues[0].finish_through(4);
  queues[1].finish_through(5);
  EXPECT_EQ(attribute_fault(*counters, *page, 7, Fault::kOfDevice), " while processes 100, 102 had work running");
  queues[0].finish_through();
  EXPECT_EQ(attribute_fault(*counters, *page, 7, Fault::kOfDevice), " while processes 100, 102 had work running");
}

}  // namespace
}  // namespace calrun::test
