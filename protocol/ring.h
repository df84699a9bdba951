#pragma once

// The command stream: one producer, one consumer, no lock between the processes.

#include <optional>
#include <vector>

#include "protocol/commands.h"
#include "protocol/waiting.h"
#include "protocol/wire.h"

namespace calrun {

inline constexpr size_t kMaxCommandBytes = kMaxInlineBytes + sizeof(ReplyAddress);

// The client's end. Its threads take turns under a lock of their own.
class RingProducer {
 public:
  explicit RingProducer(RingLayout& ring) : ring_(ring) {}

  // Publishes the header and parts as one command, or returns false if the ring has no room for it.
  bool try_push(CommandHeader header, Bytes first, Bytes second);
  // Goes back to the start if the ring is empty, so that a client which often waits touches only its first pages.
  void rewind();
  // Returns when a good part of the ring is free, or false if the time ran out.
  bool wait_for_room(Timeout timeout);

 private:
  void copy_in(Bytes part);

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

 private:
  void copy_out(void* target, size_t size);
  void let_burst_gather();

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
