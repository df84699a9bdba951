#include <gtest/gtest.h>
#include <sys/mman.h>

#include "daemon/worker/build_cache.h"
#include "daemon/worker/client_link.h"
#include "daemon/worker/handle_table.h"
#include "daemon/worker/segments.h"
#include "protocol/error.h"
#include "protocol/limits.h"

namespace calrun::worker {
namespace {

struct Recorded : Resource {
  Recorded(std::vector<int>& log, int number) : released(log), id(number) {}
  ~Recorded() override { released.push_back(id); }
  std::vector<int>& released;
  int id;
};

TEST(HandleTable, FindsOnlyTheLiveObjectOfTheRightKind) {
  std::vector<int> released;
  HandleTable table;
  table.bind({3, 2}, std::make_unique<Recorded>(released, 1));
  EXPECT_NE(table.find<Recorded>({3, 2}), nullptr);
  EXPECT_EQ(table.find<Recorded>({3, 1}), nullptr);
  EXPECT_EQ(table.find<Recorded>({4000, 2}), nullptr);
  EXPECT_EQ(table.find<Resource>({3, 2}), nullptr);
  table.erase({3, 1});
  EXPECT_TRUE(released.empty());
  table.erase({3, 2});
  EXPECT_EQ(released, std::vector{1});
}

TEST(HandleTable, RejectsNamesThatAreNullTakenOrWild) {
  HandleTable table;
  table.bind({1, 1}, std::make_unique<Resource>());
  for (const Name name : {Name{0, 0}, Name{1, 2}, Name{UINT32_MAX, 1}}) {
    EXPECT_THROW(table.bind(name, std::make_unique<Resource>()), ProtocolError);
  }
}

TEST(HandleTable, ReleasesWhatIsLeftNewestFirst) {
  std::vector<int> released;
  {
    HandleTable table;
    for (const int index : {2, 5, 1})
      table.bind({static_cast<uint32_t>(index), 1}, std::make_unique<Recorded>(released, index));
  }
  EXPECT_EQ(released, (std::vector{1, 5, 2}));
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
  ClientRecord record{};
  ClientLink link(create_sealed_file("test", sizeof(SessionLayout)), record);
  std::atomic<uint32_t>& session_sleeps = link.layout().ring.has_commands.sleeping;
  const auto after_paying = [&](ClientLink::EarlyCall asked, CompletionWord::State client) {
    session_sleeps = 1;
    link.early_call = asked;
    link.layout().words[1].state = client;
    link.pay({1}, 0);
    EXPECT_EQ(link.layout().words[1].state, CompletionWord::kDone);
    return std::pair(link.early_call.load(), session_sleeps.load());
  };
  EXPECT_EQ(after_paying(kWanted, CompletionWord::kAwaited), std::pair(kMade, 0U));
  EXPECT_EQ(after_paying(kWanted, CompletionWord::kPending), std::pair(kWanted, 1U));
  EXPECT_EQ(after_paying(kUnwanted, CompletionWord::kAwaited), std::pair(kUnwanted, 1U));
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
