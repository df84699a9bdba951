#include "daemon/cuda/awaited_values.h"

namespace calrun::worker::cuda {

void AwaitedValues::add(CUdeviceptr address, uint64_t value, unsigned flags, bool is_wide) {
  constexpr size_t kMostKept = 1024;
  if (writes_.size() == kMostKept) writes_.pop_front();
  const bool wants_a_clear_bit = (flags & ~CU_STREAM_WAIT_VALUE_FLUSH) == CU_STREAM_WAIT_VALUE_NOR;
  writes_.push_back({address, wants_a_clear_bit ? 0 : value, is_wide});
}

void AwaitedValues::add(std::span<const CUstreamBatchMemOpParams> operations) {
  for (const CUstreamBatchMemOpParams& operation : operations) {
    const auto& wait = operation.waitValue;
    if (wait.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32) add(wait.address, wait.value, wait.flags, false);
    if (wait.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64) add(wait.address, wait.value64, wait.flags, true);
  }
}

void AwaitedValues::meet_all(Context& context, ObjectTable& objects) const {
  if (writes_.empty()) return;
  const Stream writer(context, Stream::kNonBlocking, 0);
  for (const auto& [address, value, is_wide] : writes_) {
    const Range* range = objects.range_at(address);
    if (range == nullptr || range->kind == Range::kOpened || range->state.use_count() > 1) continue;
    is_wide ? driver().cuStreamWriteValue64_v2(writer.real, address, value, 0)
            : driver().cuStreamWriteValue32_v2(writer.real, address, static_cast<uint32_t>(value), 0);
    driver().cuStreamSynchronize(writer.real);
  }
}

}  // namespace calrun::worker::cuda
