#include "protocol/ipc/ring.h"

#include <algorithm>

namespace calrun {
namespace {

// Room is handed back in batches, which keeps the shared cache line quiet.
constexpr size_t kReportBytes = kRingBytes / 4;
// An idle consumer may hold back less than a batch, and any command must fit beside that.
static_assert(kReportBytes + sizeof(CommandHeader) + kMaxCommandBytes <= kRingBytes / 2);

constexpr size_t kFirstPageBytes = 4096;

}  // namespace

bool RingProducer::try_push(CommandHeader header, Bytes first, Bytes second) {
  header.size = static_cast<uint32_t>(first.size() + second.size());
  const uint64_t start = written_;
  const uint64_t end = start + sizeof header + header.size;
  if (!is_known_free(end)) {
    consumed_ = std::max(consumed_, ring_.consumed.load());  // Pairs with the store in pop().
    if (!is_known_free(end)) return false;
  }
  for (const Bytes part : {bytes_of(header), first, second}) copy_in(part);
  publish(start, end);
  return true;
}

void RingProducer::rewind() {
  if (written_ % kRingBytes < kFirstPageBytes || ring_.consumed.load() != written_) return;
  consumed_ = written_ += kRingBytes - written_ % kRingBytes;
  ring_.resumed.store(written_, std::memory_order_relaxed);  // Published with the next command.
}

bool RingProducer::wait_for_room(Timeout timeout) {
  return sleep_on(ring_.has_room, timeout, [&] { return written_ - ring_.consumed.load() <= kRingBytes / 2; });
}

void RingProducer::copy_in(Bytes part) {
  if (part.empty()) return;
  const size_t offset = written_ % kRingBytes;
  const size_t before_wrap = std::min(part.size(), kRingBytes - offset);
  std::memcpy(&ring_.bytes[offset], part.data(), before_wrap);
  if (before_wrap < part.size()) std::memcpy(ring_.bytes.data(), &part[before_wrap], part.size() - before_wrap);
  written_ += part.size();
}

inline bool RingConsumer::look_for_commands() {
  if (written_ != consumed_) return true;
  let_burst_gather();
  const uint64_t written_untrusted = ring_.written.load();  // Pairs with the store in publish().
  if (written_untrusted == consumed_) return false;
  consumed_ = std::max(consumed_, ring_.resumed.load(std::memory_order_relaxed));
  if (written_untrusted - consumed_ > kRingBytes) throw ProtocolError("the ring's write position is out of range");
  written_ = written_untrusted;
  return true;
}

std::optional<CommandHeader> RingConsumer::peek() {
  if (!look_for_commands()) return std::nullopt;
  CommandHeader header{};
  copy_out(&header, sizeof header);
  consumed_ -= sizeof header;
  return header;
}

std::optional<RingConsumer::Command> RingConsumer::pop() {
  if (!look_for_commands()) return std::nullopt;
  CommandHeader header{};
  copy_out(&header, sizeof header);
  if (header.size > kMaxCommandBytes) throw ProtocolError("a command is too long");
  copy_out(body_.data(), header.size);
  burst_ = (header.flags & CommandHeader::kFollowsWait) != 0 ? 0 : burst_ + 1;
  if (consumed_ - reported_ >= kReportBytes) {
    reported_ = consumed_;
    ring_.consumed.store(consumed_);  // Pairs with the loads in try_push() and wait_for_room().
    ring(ring_.has_room);
  } else if (consumed_ == written_) {
    ring_.consumed.store(consumed_, std::memory_order_release);  // Pairs with the load in rewind().
  }
  return Command{header, Bytes(body_.data(), header.size)};
}

// Each look takes cache lines from the producer, which costs it more than a command does. With a driver that is as
// fast as the producer, that would be every command.
void RingConsumer::let_burst_gather() {
  constexpr uint64_t kShortestBurst = 32;
  constexpr std::chrono::microseconds kSpacing{3};
  if (burst_ < kShortestBurst) return;
  const Clock::time_point due = last_look_ + kSpacing;
  do {
    last_look_ = Clock::now();
  } while (last_look_ < due);
}

void RingConsumer::copy_out(void* target, size_t size) {
  if (size > written_ - consumed_) throw ProtocolError("a command runs past the ring's write position");
  const size_t offset = consumed_ % kRingBytes;
  const size_t before_wrap = std::min(size, kRingBytes - offset);
  std::memcpy(target, &ring_.bytes[offset], before_wrap);
  std::memcpy(static_cast<std::byte*>(target) + before_wrap, ring_.bytes.data(), size - before_wrap);
  consumed_ += size;
}

}  // namespace calrun
