#include <gtest/gtest.h>
#include <sys/mman.h>

#include "daemon/opencl/build_cache.h"
#include "daemon/worker/client_link.h"
#include "daemon/worker/object_table.h"
#include "daemon/worker/request.h"
#include "daemon/worker/segments.h"
#include "protocol/base/error.h"
#include "protocol/base/limits.h"

namespace calrun::worker {
namespace {

using opencl::BuildCache;

struct Objects : ::testing::Test {
  Object& make(uint64_t value, ObjectKey parent = {}) {
    return table.own(
        {0, value}, [this, value] { return released.push_back(value), 0; }, {}, parent);
  }
  Range& add(Range::Kind kind, uint64_t start, size_t size, ObjectKey parent = {}) {
    return table.add_range(std::make_shared<Range>(kind, start, size), parent);
  }

  std::vector<uint64_t> released;
  ObjectTable table{{[](ObjectKey /*key*/) { return -2; }, -3, -4}};
};

TEST_F(Objects, AreFoundOnlyByTheirKindAndValue) {
  make(3);
  EXPECT_NE(table.find({0, 3}), nullptr);
  EXPECT_EQ(table.find({1, 3}), nullptr);
  EXPECT_THROW(table.get({0, 4}), Failure);
}

TEST_F(Objects, GoNewestFirstAndChildrenBeforeTheirParent) {
  for (const uint64_t value : {2, 5, 1}) make(value);
  make(7, {0, 5});
  make(6, {0, 5});
  table.erase({0, 5});
  table.clear();
  EXPECT_EQ(released, (std::vector<uint64_t>{6, 7, 5, 1, 2}));
}

TEST_F(Objects, StayIfTheDriverObjectsToTheirEnd) {
  make(1);
  EXPECT_THROW(table.destroy({0, 1}, [] { return -9; }), Failure);
  table.destroy({0, 1});
  EXPECT_EQ(released, std::vector<uint64_t>{1});
}

TEST_F(Objects, RecordTheCommandThatMadeThem) {
  Writer out;
  Segments segments;
  const uint64_t argument = 42;
  const Request request(9, bytes_of(argument), out, segments, {});
  const Object::Origin origin = make(1).origin;
  EXPECT_EQ(origin.op, 9);
  EXPECT_EQ(Reader(*origin.arguments).get<uint64_t>(), 42U);
}

TEST_F(Objects, TakeTheirAddressesAndChargeWithThem) {
  make(1);
  const auto charge = std::make_shared<int>();
  add(Range::kGlobal, 100, 8, {0, 1}).charge = charge;
  table.check_range(100, 8);
  EXPECT_THROW(table.check_range(104, 8), Failure);
  table.erase({0, 1});
  EXPECT_THROW(table.check_range(100, 1), Failure);
  EXPECT_EQ(charge.use_count(), 1);
}

TEST_F(Objects, OnlyReservationsRunOnIntoTheNextRange) {
  add(Range::kReserved, 100, 10);
  add(Range::kAllocated, 110, 10);
  add(Range::kAllocated, 120, 10);
  table.check_range(100, 20);
  EXPECT_THROW(table.check_range(100, 21), Failure);
}

struct Polling : ::testing::Test {
  Poller::Key watch(uint64_t lane, uint64_t sequence, Poller::Rank rank = Poller::kHousekeeping) {
    return poller.add({.lane = lane,
                       .sequence = sequence,
                       .rank = rank,
                       .query = [this, sequence] { return finished.contains(sequence) ? 0 : Poller::kPending; },
                       .action = [this, sequence](int32_t /*status*/) { ended.push_back(sequence); }});
  }
  bool is_done(uint32_t word) const { return link->layout().words[word].state == CompletionWord::kDone; }

  std::unique_ptr<policy::Page> page = std::make_unique<policy::Page>();
  ClientRecord* record = page->clients.data();
  std::shared_ptr<ClientLink> link =
      std::make_shared<ClientLink>(create_sealed_file("test", sizeof(SessionLayout)), *page, *record);
  Poller poller{link};
  std::set<uint64_t> finished;
  std::vector<uint64_t> ended;
};

TEST_F(Polling, EndsALanesWatchesInOrderAndWaitsLast) {
  watch(1, 1, Poller::kWait);
  watch(2, 2);
  watch(2, 3);
  finished = {3};
  poller.poll();
  EXPECT_TRUE(ended.empty());
  finished = {1, 2, 3};
  poller.poll();
  EXPECT_EQ(ended, (std::vector<uint64_t>{2, 3, 1}));
}

TEST_F(Polling, ACallbackSignalsNothingPastAnEarlierWatch) {
  watch(1, 1);
  const Poller::Key later = poller.add({.lane = 2, .sequence = 2, .query = [] { return 0; }, .token = {link, {5}}});
  poller.report(later, 0, true);
  EXPECT_FALSE(is_done(5));
  finished = {1};
  poller.conclude_reported();
  EXPECT_EQ(ended, std::vector<uint64_t>{1});
  EXPECT_TRUE(is_done(5));
}

TEST_F(Polling, ATokenThatIsDroppedTellsOfAFailure) {
  std::ignore = CompletionToken(link, {5});
  EXPECT_TRUE(is_done(5));
  EXPECT_EQ(link->layout().words[5].status, kServiceFailure);
}

TEST(BuildCache, KeepsTheMostRecentlyUsedWithinItsBoundsAndNoFailure) {
  BuildCache<int> cache(2, 10);
  const auto was_cached = [&](const std::string& key, std::optional<int> built = 1) {
    return cache.find_or_build(key, [&] { return built; }).has_value();
  };
  for (const char* key : {"a", "b", "a", "c"}) was_cached(key);
  EXPECT_TRUE(was_cached("a"));
  EXPECT_FALSE(was_cached("b", std::nullopt));
  EXPECT_FALSE(was_cached("b"));
  was_cached("a key that is too long");
  EXPECT_FALSE(was_cached("a key that is too long"));
}

TEST(BuildCache, OneBuildHoldsUpNoOther) {
  BuildCache<int> cache(2, 10);
  cache.find_or_build("outer", [&] {
    cache.find_or_build("inner", [] { return std::optional(1); });
    return cache.find_or_build("inner", [] { return std::optional(2); });
  });
  EXPECT_EQ(cache.find_or_build("outer", [] { return std::optional(3); }), 1);
}

TEST(ClientLink, CallsTheSessionEarlyOnlyIfThatIsWantedAndTheClientSleeps) {
  using enum ClientLink::EarlyCall;
  const auto page = std::make_unique<policy::Page>();
  ClientLink link(create_sealed_file("test", sizeof(SessionLayout)), *page, page->clients.front());
  std::atomic<uint32_t>& session_sleeps = link.layout().ring.has_commands.sleeping;
  const auto after_signalling = [&](ClientLink::EarlyCall asked, CompletionWord::State client) {
    session_sleeps = 1;
    link.early_call = asked;
    link.layout().words[1].state = client;
    link.signal({1}, 0);
    EXPECT_EQ(link.layout().words[1].state, CompletionWord::kDone);
    return std::pair(link.early_call.load(), session_sleeps.load());
  };
  EXPECT_EQ(after_signalling(kWanted, CompletionWord::kAwaited), std::pair(kMade, 0U));
  EXPECT_EQ(after_signalling(kWanted, CompletionWord::kPending), std::pair(kWanted, 1U));
  EXPECT_EQ(after_signalling(kUnwanted, CompletionWord::kAwaited), std::pair(kUnwanted, 1U));
}

TEST(Segments, ResolveOnlyBlocksWithinThemAndOutliveTheirDetachment) {
  Segments segments;
  segments.attach(1, create_sealed_file("test", 4096));
  for (const BlockRef& wild : {BlockRef{2, 0, 1}, BlockRef{1, 4096, 1}, BlockRef{1, 8, UINT64_MAX}}) {
    EXPECT_THROW(segments.resolve(wild), ProtocolError);
  }
  const Block block = segments.resolve({1, 4095, 1});
  segments.detach(1);
  EXPECT_EQ(block.bytes[0], std::byte{0});
}

TEST(Segments, CountAgainstTheLimitsForAsLongAsTheyAreMapped) {
  Segments segments;
  EXPECT_THROW(segments.attach(1, create_sealed_file("test", limits::kSegmentBytes + 4096)), Error);
  const Descriptor page = create_sealed_file("test", 4096);
  for (uint64_t segment = 1; segment <= limits::kSegments; ++segment) segments.attach(segment, page);
  Block in_use = segments.resolve({1, 0, 1});
  segments.detach(1);
  EXPECT_THROW(segments.attach(1, page), Error);
  EXPECT_NO_THROW(Segments().attach(1, page));
  in_use = {};
  EXPECT_NO_THROW(segments.attach(1, page));
}

TEST(Segments, RefuseAFileThatCouldShrink) {
  const Descriptor unsealed(memfd_create("test", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(unsealed.get(), 4096), 0);
  EXPECT_THROW(Segments().attach(1, unsealed), ProtocolError);
}

}  // namespace
}  // namespace calrun::worker
