#pragma once

#include <set>
#include <string>
#include <vector>

#include "daemon/worker/print_desk.h"
#include "protocol/wire.h"

namespace calrun::worker::cuda {

// Text that one client is to show. For the session's thread only.
class ClientText {
 public:
  // Catches the driver's log, and what it writes about failed assertions.
  static void listen_to_driver();

  // For calls that are expected to fail.
  class Unlogged {
   public:
    Unlogged();
    Unlogged(const Unlogged&) = delete;
    Unlogged& operator=(const Unlogged&) = delete;
    ~Unlogged();

   private:
    std::string* log_;
  };

  // From now on, what the driver logs on this thread is this client's.
  void keep_driver_log();
  ClientText() = default;
  ClientText(const ClientText&) = delete;
  ClientText& operator=(const ClientText&) = delete;
  ~ClientText();

  // A line of calrun's own. Each is shown once.
  void remark(const std::string& line);
  void add_output(Bytes output) { keep_output(output_, output); }
  void add_failed_assertions();

  bool any() const { return !remarks_.empty() || !driver_log_.empty() || !output_.empty() || !assertions_.empty(); }
  void take(Writer& out);

 private:
  std::set<std::string> remarked_;
  std::string remarks_;
  std::string driver_log_;
  std::vector<std::byte> output_;
  std::string assertions_;
};

}  // namespace calrun::worker::cuda
