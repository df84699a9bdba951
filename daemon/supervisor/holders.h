#pragma once

#include <map>
#include <set>
#include <string>

#include "daemon/supervisor/watch.h"

namespace calrun::supervisor {

// The processes for whose sake an on-demand service stays: each command that calrun ran, and after those, any of
// their descendants. A descendant may first use the device long after its parent has gone. It is found by a
// mark, because a descriptor to inherit would be visible to the program, and many programs close them.
class Holders {
 public:
  // `starter_ended`: the first holder, whose stderr the service has, has ended. `all_ended`: empty() became true.
  Holders(EventLoop& loop, Handler starter_ended, Handler all_ended);

  void add(pid_t process, const std::string& workload);
  bool empty() const { return watched_.empty() && !searching_; }

 private:
  void watch(pid_t process);
  void search(int misses_to_go);

  EventLoop& loop_;
  Handler starter_ended_;
  Handler all_ended_;
  pid_t starter_ = 0;
  std::map<pid_t, ProcessWatch> watched_;
  std::set<std::string> workloads_;
  Timer next_search_;
  bool searching_ = false;
};

}  // namespace calrun::supervisor
