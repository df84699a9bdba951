#include "shim/opencl/staged_transfers.h"
#include <bit>

namespace calrun::shim::opencl {

std::shared_ptr<Transfer> Transfers::prepare(Direction direction, const HostRegion& host, Options options) {
  // Frees the staging of earlier transfers, also in a program that never waits.
  connection_.drain();
  auto transfer = std::make_shared<Transfer>(*this, host);
  transfer->uses_ = std::move(options.uses);
  transfer->is_awaited_ = options.is_awaited;
  TransferPlan& plan = transfer->plan_;
  plan = {++prepared_, direction, {}, host.size(), host.size(), 1, {}};

  size_t chunks = 1;
  const bool awaited = awaits_data(host);
  const std::optional<BlockRef> shared = connection_.segments().locate(host.start, host.extent());
  if (shared && host.is_contiguous() && !awaited) {
    plan.window = *shared;
  } else if (const auto storage = connection_.segments().locate(options.storage, plan.size)) {
    // Nothing else of the queue's may run during the client's copy.
    transfer->storage_ = options.storage;
    plan.window = *storage;
    if (direction == Direction::kToDevice) transfer->ready_ = Completion(connection_.completions());
    plan.is_confirmed = direction == Direction::kToHost ? 1 : 0;
  } else {
    const Chunking chunking = options.chunking && plan.size > kLargestWhole ? *options.chunking : Chunking{SIZE_MAX, 1};
    const StagedCopy& copy = transfer->copy_.emplace(
        host.rows == 1 ? StagedCopy::cut(host, chunking.bytes) : StagedCopy::cut_rows(host, chunking.bytes),
        chunking.slots, [&](size_t size) { return std::make_shared<Window>(Block(connection_.staging(), size)); });
    chunks = copy.chunks();
    plan.chunk_size = copy.slot_bytes();
    plan.slots = copy.slots();
    plan.window = copy.window().block.ref();
    if (direction == Direction::kToDevice) {
      // An earlier command may still be filling the source: through us if it is awaited, directly if it is shared.
      const bool later = awaited || shared || options.source_may_change || chunks > 1 || Window::is_over_budget();
      if (later) {
        transfer->ready_ = Completion(connection_.completions());
      } else {
        copy.fill(0);
      }
    } else {
      // Or the device could fill any number of windows before the first is emptied.
      if (Window::is_over_budget()) transfer->ready_ = Completion(connection_.completions());
      plan.is_confirmed = options.later_commands_could_show ? 1 : 0;
    }
  }
  transfer->chunks_.reserve(chunks);
  for (size_t chunk = 0; chunk < chunks; ++chunk) transfer->chunks_.emplace_back(connection_.completions());
  return transfer;
}

bool Transfers::awaits_data(const HostRegion& host) {
  const std::lock_guard lock(mutex_);
  for (const auto& [width, counts] : destinations_) {
    for (auto candidate = counts.lower_bound({host.start + host.extent(), 0}); candidate != counts.begin();) {
      const auto [start, extent] = (--candidate)->first;
      if (start + extent > host.start) return true;
      if (start + (size_t{1} << width) <= host.start) break;
    }
  }
  return false;
}

void Transfers::count_destination(const HostRegion& host, int change) {
  const std::lock_guard lock(mutex_);
  auto& counts = destinations_[static_cast<int>(std::bit_width(host.extent()))];
  const auto entry = counts.try_emplace({host.start, host.extent()}).first;
  if ((entry->second += change) == 0) counts.erase(entry);
}

void Transfer::encode(Writer& writer) {
  CompletionQueue& host_copies = owner_.connection_.host_copies();
  const auto self = shared_from_this();
  if (is_staged_download()) owner_.count_destination(host_, 1);
  if (ready_) {
    plan_.ready =
        host_copies.expect(ready_.token(Queueing::kUrgentHostCopy), [self](int32_t status) { self->on_ready(status); });
  }
  writer.put(plan_);
  auto* tokens = reinterpret_cast<Token*>(writer.reserve_array(chunks_.size() * sizeof(Token)));
  for (size_t chunk = 0; chunk < chunks_.size(); ++chunk) {
    // Urgent if the device waits for the slot, or the copy can overlap with the chunks that follow.
    const size_t ahead = plan_.direction == Direction::kToHost ? 1 : plan_.slots;
    const Queueing queueing = chunk + ahead < chunks_.size() ? Queueing::kUrgentHostCopy : Queueing::kHostCopy;
    tokens[chunk] = host_copies.expect(
        chunks_[chunk].token(queueing), [self, chunk](int32_t status) { self->on_chunk_done(chunk, status); },
        is_staged_download() && !is_awaited_ ? CompletionQueue::Need::kUnasked : CompletionQueue::Need::kWhenAsked);
  }
}

void Transfer::on_ready(int32_t status) {
  if (status != 0) return open_gate(status);
  for (size_t chunk = 0; chunk < plan_.slots && !failed_; ++chunk) {
    if (plan_.direction == Direction::kToDevice) copy_ ? copy_->fill(chunk) : host_.pack(storage_);
    open_gate(0);
  }
}

void Transfer::on_chunk_done(size_t chunk, int32_t status) {
  const bool to_host = plan_.direction == Direction::kToHost;
  if (status == 0 && is_staged_download()) copy_ ? copy_->empty(chunk) : host_.unpack(storage_);
  const size_t next_in_slot = chunk + plan_.slots;
  if (next_in_slot < chunks_.size() && !failed_) {
    if (status == 0 && !to_host) copy_->fill(next_in_slot);
    open_gate(status);
  }
  if (chunk + 1 != chunks_.size()) return;
  uses_.clear();
  if (is_staged_download()) owner_.count_destination(host_, -1);
  if (plan_.is_confirmed == 0) return;
  if (Adoption::is_any_in_use({host_.start, host_.extent()})) Adoption::merge_those_in_use();
  open_gate(0);
}

void Transfer::open_gate(int32_t status) {
  failed_ = failed_ || status != 0;
  owner_.connection_.post(static_cast<uint16_t>(Op::kOpenGate), bytes_of(GateOpening{plan_.id, status}));
}

}  // namespace calrun::shim::opencl
