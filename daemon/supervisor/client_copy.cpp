#include "daemon/supervisor/client_copy.h"

#include "protocol/base/files.h"

namespace calrun::supervisor {

void ClientCopy::add(uint64_t file, Descriptor descriptor) {
  files_[file] = keep_if_affordable(std::move(descriptor));
  is_incomplete_ = is_incomplete_ || !files_[file];
}

void ClientCopy::set_state(CopyState state) {
  failed_workers = 0;
  state_ = is_incomplete_ ? CopyState::kNone : state;
  if (state_ == CopyState::kNone) files_.clear();
  if (state == CopyState::kNone) is_incomplete_ = false;
}

}  // namespace calrun::supervisor
