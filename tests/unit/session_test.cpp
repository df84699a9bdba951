// Both ends of a session, over an API that needs no driver.

#include <gtest/gtest.h>

#include <deque>
#include <future>
#include <numeric>

#include "daemon/common/suspects.h"
#include "daemon/worker/activity.h"
#include "protocol/fields.h"
#include "shim/core/names.h"
#include "tests/support/inner_service.h"

namespace calrun::test {
namespace {

enum EchoOp : uint16_t { kEcho, kEchoLater, kAdd, kTotal, kPay, kFail, kQueue, kRunOut };
constexpr Api kApi = Api::kOpenCl;

struct EchoDevice {
  std::atomic<bool> is_running{true};
  std::atomic<size_t> queued{0};
};

class EchoSession : public worker::ApiSession {
 public:
  EchoSession(std::shared_ptr<worker::ClientLink> link, EchoDevice& device) : link_(std::move(link)), device_(device) {}

  int32_t execute(uint16_t op, worker::Request& request) override {
    switch (op) {
      case kEcho:
        request.out.put_array(request.in.get_array());
        return 0;
      case kEchoLater:
        request.answer_later([number = request.in.get<int32_t>()](Writer& /*out*/) { return number; });
        return 0;
      case kAdd:
        total_ += request.in.get<uint64_t>();
        return 0;
      case kTotal:
        request.out.put(total_);
        return 0;
      case kPay:
        worker::run_in_background([link = link_, ticket = request.in.get<Ticket>()] { link->pay(ticket, 7); });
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
  Timeout poll_period() const override { return kForever; }
  void poll() override {}
  bool may_hold_commands() const override { return false; }

 private:
  std::shared_ptr<worker::ClientLink> link_;
  EchoDevice& device_;
  uint64_t total_ = 0;
};

struct EchoBackend : worker::Backend {
  Api api() const override { return kApi; }
  std::unique_ptr<worker::ApiSession> open(std::shared_ptr<worker::ClientLink> link,
                                           worker::Tenant& /*tenant*/) override {
    return std::make_unique<EchoSession>(std::move(link), device);
  }
  const char* name_of_command(uint16_t /*op*/) const override { return "echo"; }
  EchoDevice device;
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
  uint64_t total() const { return client->call(kApi, kTotal, {}).payload.get<uint64_t>(); }

  EchoBackend backend;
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
      shim::Reply reply = client->call(kApi, kEcho, payload.bytes());
      const auto echo = reply.payload.get_array<size_t>();
      ASSERT_TRUE(std::equal(echo.begin(), echo.end(), sent.begin(), sent.end()));
    }
  });
}

TEST_F(Sessions, PostedCommandsOfManyThreadsAllArriveThoughTheRingFills) {
  on_four_threads([&](size_t /*thread*/) {
    for (uint64_t number = 1; number <= 20000; ++number) client->post(kApi, kAdd, bytes_of(number));
  });
  EXPECT_EQ(total(), uint64_t{4} * 20000 * 20001 / 2);
}

TEST_F(Sessions, AnswersAndChoresFromOtherThreadsReachTheirOwners) {
  on_four_threads([&](size_t thread) {
    for (uint64_t round = 0; round < 200; ++round) {
      ASSERT_EQ(client->call(kApi, kEchoLater, bytes_of(round * 4 + thread)).status, round * 4 + thread);
      int32_t seen = 0;
      const shim::Completion done(client->completions());
      const auto note = [&](int32_t status) { seen = status; };
      client->post(kApi, kPay, bytes_of(client->chores().expect(done.ticket(Notice::kQuietChore), note)));
      client->await(done);
      ASSERT_EQ(seen, 7);
    }
  });
}

TEST_F(Sessions, APostedFailureIsReportedOnce) {
  client->post(kApi, kFail, {});
  total();
  EXPECT_EQ(client->take_deferred_error().value().status, -1);
  EXPECT_FALSE(client->take_deferred_error());
}

TEST_F(Sessions, RunningOutOfMemoryFailsOnlyThatCall) {
  EXPECT_THROW(client->call(kApi, kRunOut, {}), Error);
  EXPECT_EQ(total(), 0U);
}

TEST_F(Sessions, AFloodOfWorkWaitsForTheDeviceAndLosesNothing) {
  constexpr size_t kFlood = 2 * limits::kQueuedCommands;
  backend.device.is_running = false;
  auto flood = std::async(std::launch::async, [&] {
    for (size_t i = 0; i < kFlood; ++i) client->post(kApi, kQueue, {});
    total();
  });
  while (backend.device.queued < limits::kQueuedCommands) std::this_thread::yield();
  EXPECT_EQ(flood.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_LE(backend.device.queued, limits::kQueuedCommands + worker::Backlog::kSpacing);
  backend.device.is_running = true;
  flood.get();
  EXPECT_EQ(backend.device.queued, kFlood);
}

TEST_F(Sessions, ADroppedClientsVeryNextPostFailsAndItsNeighbourGoesOn) {
  const auto rogue = service.connect();
  rogue->post(kApi, kAdd, {});
  ASSERT_TRUE(service.await_release());
  EXPECT_THROW(rogue->post(kApi, kAdd, bytes_of(uint64_t{1})), shim::Disconnected);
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

TEST(Limits, NamesRunOutAndComeBack) {
  shim::Names names;
  for (uint32_t i = 0; i < limits::kObjects; ++i) names.take();
  EXPECT_THROW(names.take(), Error);
  names.give_back({5, 1});
  EXPECT_EQ(names.take(), (Name{5, 2}));
}

TEST(Limits, AtTheObjectLimitOnlyCallsThatMakeMoreAreRefused) {
  EXPECT_FALSE(worker::check_object_limit(limits::kObjects - 1, "cuEventCreate"));
  EXPECT_TRUE(worker::check_object_limit(limits::kObjects, "cuEventCreate"));
  EXPECT_TRUE(worker::check_object_limit(limits::kObjects, "zeMemAllocDevice"));
  EXPECT_FALSE(worker::check_object_limit(limits::kObjects, "cuMemFree_v2"));
}

TEST(Suspects, AreThoseWithUnfinishedKernelsAtTheFirstFault) {
  const auto counters = std::make_unique<WorkerCounters>();
  const auto page = std::make_unique<policy::Page>();
  page->slots = 4;
  std::deque<worker::Activity> queues;
  for (int seat = 0; seat < 4; ++seat) {
    page->clients.at(seat).pid = 100 + seat;
    page->clients.at(seat).account = 1;
    // The last is another worker's.
    page->clients.at(seat).worker = seat < 3 ? 7 : 8;
    queues.emplace_back(std::make_shared<worker::ClientLink>(create_sealed_file("test", sizeof(SessionLayout)),
                                                             page->clients.at(seat)));
    queues.back().launch(5);
  }
  queues[0].finish_through(4);
  queues[1].finish_through(5);
  EXPECT_EQ(record_fault(*counters, *page, 7, Fault::kOfDevice), " while processes 100, 102 had work running");
  queues[0].finish_through();
  EXPECT_EQ(record_fault(*counters, *page, 7, Fault::kOfDevice), " while processes 100, 102 had work running");
}

}  // namespace
}  // namespace calrun::test
