#include "protocol/ipc/ring.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

namespace calrun {
namespace {

struct Ring : ::testing::Test {
  std::unique_ptr<RingLayout> layout = std::make_unique<RingLayout>();
  RingProducer producer{*layout};
  RingConsumer consumer{*layout};

  static std::vector<std::byte> body_of(uint32_t number) {
    return {size_t{number} * 8 % 5000, static_cast<std::byte>(number)};
  }
  bool push(uint32_t number) {
    const CommandHeader header{0, Api::kCore, 0, static_cast<uint16_t>(number)};
    return (number % 5 != 0 && producer.try_push_quickly(header, body_of(number))) ||
           producer.try_push(header, {}, body_of(number));
  }
};

TEST_F(Ring, RefusesACommandWhenFullAndLosesNone) {
  uint32_t pushed = 0;
  while (push(pushed)) ++pushed;
  uint32_t popped = 0;
  while (const auto command = consumer.pop()) EXPECT_EQ(command->header.op, popped++);
  EXPECT_EQ(popped, pushed);
  EXPECT_TRUE(push(pushed));
}

TEST_F(Ring, StaysInItsFirstPagesIfRewoundWhenEmptyAndThenHasAllItsRoom) {
  for (uint32_t number = 1; number < 2000; ++number) {
    producer.rewind();
    ASSERT_TRUE(push(number));
    const auto command = consumer.pop();
    ASSERT_TRUE(command && command->header.op == number && std::ranges::equal(command->body, body_of(number)));
  }
  EXPECT_TRUE(
      std::all_of(layout->bytes.begin() + 12288, layout->bytes.end(), [](std::byte b) { return b == std::byte{}; }));

  constexpr uint32_t kLong = 600;
  ASSERT_TRUE(push(kLong) && consumer.pop());
  size_t pushed = 0;
  for (producer.rewind(); push(kLong); producer.rewind()) ++pushed;
  EXPECT_EQ(pushed, kRingBytes / (sizeof(CommandHeader) + body_of(kLong).size()));
  while (consumer.pop()) --pushed;
  EXPECT_EQ(pushed, 0U);
}

TEST_F(Ring, RejectsASkipPastTheWritePosition) {
  push(1);
  layout->resumed = kRingBytes;
  EXPECT_THROW(consumer.pop(), ProtocolError);
}

// Neither side has a time limit, so one lost wake-up hangs the test.
TEST_F(Ring, CarriesCommandsInOrderWhileBothSidesSleepAtEveryChance) {
  constexpr uint32_t kCommands = 200000;
  std::thread writer([&] {
    for (uint32_t number = 0; number < kCommands; ++number) {
      if (number % 3 == 0) producer.rewind();
      while (!push(number)) producer.wait_for_room(kForever);
    }
  });
  uint32_t intact = 0;
  for (uint32_t number = 0; number < kCommands;) {
    if (const auto command = consumer.pop()) {
      intact += std::vector(command->body.begin(), command->body.end()) == body_of(number++) ? 1 : 0;
    } else {
      sleep_on(layout->has_commands, kForever, [&] { return consumer.has_commands(); });
    }
  }
  writer.join();
  EXPECT_EQ(intact, kCommands);
}

// Each side rings just as the other is going to sleep, at a distance that varies. Nothing else would wake that one.
TEST(Doorbells, LoseNoWakeUp) {
  constexpr uint32_t kTurns = 100000;
  std::atomic<uint32_t> turn{0};
  std::atomic<bool> is_lost{false};
  std::array<Doorbell, 2> bells{};
  const auto play = [&](uint32_t side) {
    for (uint32_t own = side; own < kTurns && !is_lost; own += 2) {
      const auto has_come = [&] { return turn.load() == own; };
      // Spinning for a while keeps the sides on two cores and close together.
      for (uint32_t spins = own % 499; spins != 0 && !has_come();) --spins;
      while (!has_come() && !is_lost)
        is_lost = !sleep_on(bells.at(side), std::chrono::seconds(20), has_come) || is_lost;
      for (uint32_t pause = own % 251; pause != 0 && has_come();) --pause;
      turn.store(own + 1);
      ring(bells.at(1 - side));
    }
  };
  std::thread other(play, 1);
  play(0);
  other.join();
  EXPECT_FALSE(is_lost);
}

TEST_F(Ring, RejectsAWildWritePosition) {
  layout->written = kRingBytes + 8;
  EXPECT_THROW(consumer.pop(), ProtocolError);
}

TEST_F(Ring, RejectsACommandLongerThanWhatWasWritten) {
  ASSERT_TRUE(push(2));
  layout->written -= 8;
  EXPECT_THROW(consumer.pop(), ProtocolError);
}

TEST(Wire, TellsNullFromEmptyAndSurvivesGrowing) {
  const std::vector<int> many(5000, 7);
  Writer writer;
  writer.put_array(static_cast<const int*>(nullptr), 3);
  writer.put_array(many.data(), 0);
  writer.put_array(many);
  writer.put_string("text");
  Reader reader(writer.bytes());
  EXPECT_EQ(reader.get_array<int>(3), nullptr);
  EXPECT_NE(reader.get_array<int>(0), nullptr);
  EXPECT_EQ(reader.get_array<int>(5000)[4999], 7);
  EXPECT_STREQ(reader.get_string(), "text");
  EXPECT_THROW(reader.get<int>(), ProtocolError);
}

TEST(Wire, RejectsLengthsThatLie) {
  for (const uint64_t length : {uint64_t{9}, kNullArray - 1}) {
    const std::array<uint64_t, 2> payload = {length, 0};
    EXPECT_THROW(Reader(bytes_of(payload)).get_array(), ProtocolError);
  }
  const std::array<uint64_t, 2> unterminated = {8, UINT64_MAX};
  EXPECT_THROW(Reader(bytes_of(unterminated)).get_string(), ProtocolError);
  EXPECT_THROW(Reader(bytes_of(unterminated)).get_array<int>(3), ProtocolError);
}

}  // namespace
}  // namespace calrun
