#pragma once

#include <string>

#include "daemon/worker/client_link.h"

// What the driver writes besides kernel output: its log, and the text of failed assertions.
namespace calrun::worker::cuda {

void listen_to_driver();
std::string failed_assertions();

// Who gets what the driver logs on this thread, if anybody.
inline thread_local ClientLink* reader_of_log = nullptr;

// For calls that are expected to fail.
class Unlogged {
 public:
  Unlogged() : reader_(std::exchange(reader_of_log, nullptr)) {}
  Unlogged(const Unlogged&) = delete;
  Unlogged& operator=(const Unlogged&) = delete;
  ~Unlogged() { reader_of_log = reader_; }

 private:
  ClientLink* reader_;
};

}  // namespace calrun::worker::cuda
