#include "protocol/ring.h"

#include <algorithm>

namespace calrun {
namespace {

// Room is handed back in batches, which keeps the shared cache line quiet.
constexpr size_t kReportBytes = kRingBytes / 4;
// An idle consumer may hold back less than a batch, and any command must fit beside that.
static_assert(kReportBytes + sizeof(CommandHeader) + kMaxCommandBytes <= kRingBytes / 2);

}  // namespace

bool RingProducer::try_push(CommandHeader header, Bytes first, Bytes second) {
  header.size = static_cast<uint32_t>(first.size() + second.size());
  const uint64_t end = written_ + sizeof header + header.size;
  if (end - consumed_ > kRingBytes) {
    consumed_ = ring_.consumed.load();  // Pairs with the store in pop().
    if (end - consumed_ > kRingBytes) return false;
  }
  copy_in(bytes_of(header));
  copy_in(first);
  copy_in(second);
  ring_.written.store(written_);  // Pairs with the loads in has_commands() and pop().
  ring(ring_.has_commands);
  return true;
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

std::optional<RingConsumer::Command> RingConsumer::pop() {
  if (written_ == consumed_) {
    const uint64_t written_untrusted = ring_.written.load();  // Pairs with the store in try_push().
    if (written_untrusted == consumed_) return std::nullopt;
    if (written_untrusted - consumed_ > kRingBytes) throw ProtocolError("the ring's write position is out of range");
    written_ = written_untrusted;
  }
  CommandHeader header{};
  copy_out(&header, sizeof header);
  if (header.size > kMaxCommandBytes) throw ProtocolError("a command is too long");
  copy_out(body_.data(), header.size);
  if (consumed_ - reported_ >= kReportBytes) {
    reported_ = consumed_;
    ring_.consumed.store(consumed_);  // Pairs with the loads in try_push() and wait_for_room().
    ring(ring_.has_room);
  }
  return Command{header, Bytes(body_.data(), header.size)};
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
