#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace calrun {

// glibc 2.28 has no gettid.
inline pid_t thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

}  // namespace calrun
