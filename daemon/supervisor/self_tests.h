#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/supervisor/helpers.h"

namespace calrun::supervisor {

// Tests each driver once, by running calrun-probe as a shared client of this service.
class SelfTests {
 public:
  SelfTests(EventLoop& loop, Helpers& helpers, std::string socket_path)
      : loop_(loop), helpers_(helpers), socket_path_(std::move(socket_path)) {}

  // Answers a kSelfTest at that socket, now or when the test has ended.
  void ask(int socket, Reader request);

 private:
  struct Test {
    std::optional<std::string> failure;
    std::vector<Descriptor> askers;
    std::optional<DescriptorWatch> probe;
  };

  void start(const std::string& identity, Test& test, Reader request);

  EventLoop& loop_;
  Helpers& helpers_;
  std::string socket_path_;
  std::map<std::string, Test> tests_;
};

}  // namespace calrun::supervisor
