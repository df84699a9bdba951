#pragma once

#include <sys/stat.h>

#include "protocol/base/descriptor.h"

namespace calrun::shim {

// A socket that outlasts the call which made it. The program may close its number, and use that again.
class OwnSocket {
 public:
  explicit OwnSocket(Descriptor socket) : number_(socket.release()), inode_(inode_of(number_)) {}
  OwnSocket(const OwnSocket&) = delete;
  OwnSocket& operator=(const OwnSocket&) = delete;
  ~OwnSocket() { const Descriptor closing(get()); }

  // -1 once the program has closed it.
  int get() const { return inode_of(number_) == inode_ ? number_ : -1; }

 private:
  static ino_t inode_of(int number) {
    struct stat facts {};
    return fstat(number, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
  }

  const int number_;
  const ino_t inode_;
};

}  // namespace calrun::shim
