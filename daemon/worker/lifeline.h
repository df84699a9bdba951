#pragma once

#include <linux/futex.h>

#include "protocol/ipc/shared_layout.h"

namespace calrun::worker {

// Has the kernel mark a session's lifeline as cut if this thread dies, however it dies. So a client learns of that from
// memory, and a posted call needs no system call to notice. The thread's robust mutexes are not robust meanwhile.
class Lifeline {
 public:
  explicit Lifeline(SessionLayout& layout);
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  // Cuts it.
  ~Lifeline();

 private:
  std::atomic<uint32_t>& word_;
  // In private memory: the kernel follows these pointers.
  robust_list_head head_{};
  robust_list entry_{};
  robust_list_head* library_head_ = nullptr;
};

}  // namespace calrun::worker
