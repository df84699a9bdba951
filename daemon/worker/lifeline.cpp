#include "daemon/worker/lifeline.h"

#include <sys/syscall.h>
#include <unistd.h>
#include "protocol/base/thread_id.h"

namespace calrun::worker {

static_assert(SessionLayout::kCut == FUTEX_OWNER_DIED);

// Where a sandbox lacks robust futexes, waits still learn of the loss from the socket.
Lifeline::Lifeline(SessionLayout& layout) : word_(layout.lifeline) {
  word_ = static_cast<uint32_t>(thread_id());
  entry_.next = &head_.list;
  head_.list.next = &entry_;
  head_.futex_offset = reinterpret_cast<intptr_t>(&word_) - reinterpret_cast<intptr_t>(&entry_);
  size_t size = 0;
  syscall(SYS_get_robust_list, 0, &library_head_, &size);
  syscall(SYS_set_robust_list, &head_, sizeof head_);
}

Lifeline::~Lifeline() {
  word_ = SessionLayout::kCut;
  syscall(SYS_set_robust_list, library_head_, sizeof head_);
}

}  // namespace calrun::worker
