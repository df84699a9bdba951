#pragma once

// The command stream: one producer, one consumer, no lock between the processes.

#include <algorithm>
#include <optional>
#include <vector>

#include "protocol/ipc/commands.h"
#include "protocol/ipc/waiting.h"
#include "protocol/ipc/wire.h"

namespace calrun {

inline constexpr size_t kMaxCommandBytes = kMaxInlineBytes + sizeof(ReplyAddress);

// The client's end. Its threads share it under a lock of their own.
class RingProducer {
 public:
  explicit RingProducer(RingLayout& ring) : ring_(ring) {}

  // Publishes the header and parts as one command, or returns false if the ring has no room for it.
  bool try_push(CommandHeader header, Bytes first, Bytes second);
  // The same in few instructions, but also false at the ring's end, and whenever it has to look for room.
  [[gnu::always_inline]] bool try_push_quickly(CommandHeader header, Bytes payload) {
    const uint64_t start = written_;
    const size_t size = sizeof header + payload.size();
    if (!is_known_free(start + size) || start % kRingBytes + size > kRingBytes) [[unlikely]]
      return false;
    header.size = static_cast<uint32_t>(payload.size());
    std::byte* place = &ring_.bytes[start % kRingBytes];
    std::memcpy(place, &header, sizeof header);
    std::copy(payload.begin(), payload.end(), place + sizeof header);
    written_ = start + size;
    publish(start, start + size);
    return true;
  }
  // Goes back to the start if the ring is empty, so that a client which often waits touches only its first pages.
  void rewind();
  // Returns when a good part of the ring is free, or false if the time ran out.
  bool wait_for_room(Timeout timeout);

 private:
  static void prefetch_for_writing(const std::byte& line) {
#ifdef __x86_64__
    // The built-in gives this only when compiling for a named processor. Those that lack it ignore it.
    asm("prefetchw %0" : : "m"(line));
#else
    __builtin_prefetch(&line, 1);
#endif
  }

  bool is_known_free(uint64_t end) const { return end - consumed_ <= kRingBytes; }
  void copy_in(Bytes part);
  [[gnu::always_inline]] void publish(uint64_t start, uint64_t end) {
    constexpr size_t kAhead = 8 * kCacheLine;
    RingLayout& shared = ring_;
    shared.written.store(end);  // Pairs with the loads in has_commands() and pop().
    ring(shared.has_commands);
    // The consumer's core has these lines from the last time round, and a later store like that would wait for them.
    for (uint64_t line = std::max(start + kAhead, end); line < end + kAhead; line += kCacheLine)
      prefetch_for_writing(shared.bytes[line % kRingBytes]);
  }

  RingLayout& ring_;
  uint64_t written_ = 0;
  // The last value seen, so that the consumer's cache line is read only when the ring looks full.
  uint64_t consumed_ = 0;
};

// The worker's end.
class RingConsumer {
 public:
  struct Command {
    CommandHeader header;
    Bytes body;  // A private copy, good until the next pop.
  };

  explicit RingConsumer(RingLayout& ring) : ring_(ring), body_(kMaxCommandBytes) {}

  bool has_commands() const { return written_ != consumed_ || ring_.written.load() != consumed_; }
  // Throws ProtocolError if the ring is corrupt.
  std::optional<Command> pop();
  // The next command's header. Nothing is consumed.
  std::optional<CommandHeader> peek();

  // Where another consumer can go on.
  uint64_t position() const { return consumed_; }
  void go_on_from(uint64_t position) { written_ = consumed_ = reported_ = position; }

 private:
  void copy_out(void* target, size_t size);
  void let_burst_gather();
  bool look_for_commands();

  RingLayout& ring_;
  uint64_t written_ = 0;
  uint64_t consumed_ = 0;
  uint64_t reported_ = 0;
  // Commands since the client last waited.
  uint64_t burst_ = 0;
  Clock::time_point last_look_;
  std::vector<std::byte> body_;
};

}  // namespace calrun
