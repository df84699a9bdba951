#pragma once

// Programs that the supervisor runs for clients, which must have no child that they did not make.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/supervisor/watch.h"
#include "protocol/config/shims.h"
#include "protocol/ipc/control.h"

namespace calrun::supervisor {

// The service's own, with a client's driver settings in place of its own.
Environment environment_for(const WorkerKey& key);
// The nearest that this service can give a child.
ProcessTraits within_reach(ProcessTraits wanted);

// Runs one of calrun's own programs. It gets these descriptors from kInheritedSocket on. Throws Error.
pid_t spawn(std::vector<std::string> command, const Environment& environment, const std::vector<int>& descriptors,
            ProcessTraits traits);

class Helpers {
 public:
  void start(std::vector<std::string> command, const Environment& environment, int socket, Handler ended = {},
             ProcessTraits traits = ProcessTraits::own());
  // For SIGCHLD.
  void reap();

 private:
  std::map<pid_t, Handler> running_;
};

// A private daemon of NVIDIA's Multi-Process Service. It is told to quit when this object, or the supervisor, ends.
class MpsDaemon {
 public:
  // `known` is called once it is known whether the daemon runs.
  MpsDaemon(EventLoop& loop, Helpers& helpers, const Environment& environment, const Handler& known);

  bool is_known() const { return !pipe_directory.empty() || !problem.empty(); }

  std::string pipe_directory;
  std::string problem;

 private:
  std::optional<DescriptorWatch> keeper_;
  Timer patience_;
};

}  // namespace calrun::supervisor
