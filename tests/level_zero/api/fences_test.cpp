#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Fences : ZeTest {
  ze_fence_handle_t fence = make_fence();
};

TEST_F(Fences, ANewOneIsSignalledOnlyIfAskedFor) {
  EXPECT_EQ(zeFenceQueryStatus(fence), ZE_RESULT_NOT_READY);
  ze_fence_handle_t signalled = make_fence(ZE_FENCE_FLAG_SIGNALED);
  EXPECT_EQ(zeFenceQueryStatus(signalled), ZE_RESULT_SUCCESS);
  ok(zeFenceReset(signalled));
  EXPECT_EQ(zeFenceQueryStatus(signalled), ZE_RESULT_NOT_READY);
}

TEST_F(Fences, WaitsTimeOutUntilAnotherThreadReleasesTheWork) {
  ze_event_handle_t gate = hold(list);
  submit(queue, list, fence);
  EXPECT_EQ(zeFenceQueryStatus(fence), ZE_RESULT_NOT_READY);
  EXPECT_EQ(zeFenceHostSynchronize(fence, 0), ZE_RESULT_NOT_READY);
  EXPECT_EQ(zeFenceHostSynchronize(fence, kMoment), ZE_RESULT_NOT_READY);
  const SignalSoon signal(gate);
  ok(zeFenceHostSynchronize(fence, kForever));
  EXPECT_TRUE(signal.has_begun());
  EXPECT_EQ(zeFenceQueryStatus(fence), ZE_RESULT_SUCCESS);
}

TEST_F(Fences, OneIsResetAndUsedAgain) {
  int* host = allocate_with(Kind::kHost, pattern(kCount));
  increment(list, host);
  ok(zeCommandListClose(list));
  for (int round = 1; round <= 100; ++round) {
    execute(queue, list, fence);
    ok(poll([&] { return zeFenceQueryStatus(fence); }));
    ASSERT_EQ(ints_at(host), pattern(kCount, round));
    ok(zeFenceReset(fence));
    ASSERT_EQ(zeFenceQueryStatus(fence), ZE_RESULT_NOT_READY);
  }
}

TEST_F(Fences, EachBelongsToItsOwnExecution) {
  ze_fence_handle_t later = make_fence();
  ze_command_list_handle_t held = make_list();
  ze_event_handle_t gate = hold(held);
  increment(list, data);
  submit(queue, list, fence);
  submit(queue, held, later);
  wait_for(fence);
  EXPECT_EQ(zeFenceQueryStatus(later), ZE_RESULT_NOT_READY);
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_EQ(zeFenceQueryStatus(later), ZE_RESULT_SUCCESS);
}

}  // namespace
}  // namespace calrun::test::ze
