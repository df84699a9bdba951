#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "shim/core/completion.h"

namespace calrun::shim {

// A spot in a segment.
struct Place {
  std::byte* data = nullptr;
  uint64_t segment = 0;
  uint64_t offset = 0;
};

// The sealed memfds that this process shares with its worker.
class Segments {
 public:
  Segments(Channel& channel, Completions& completions) : channel_(channel), completions_(completions) {}

  // At `address`, if that is given. Throws Error, also if something lies there already.
  Place add(size_t size, void* address = nullptr);
  void remove(const Place& start);

  // If these bytes lie in a segment, the worker can use them in place.
  std::optional<BlockRef> locate(const void* start, size_t size);

  // Gives the worker a copy of a descriptor, and returns the id by which one command may name it. Throws Error.
  uint64_t lend(int file);

 private:
  // Returns its id, or 0 if the worker cannot take it.
  uint64_t send(CoreOp op, int file);

  struct Segment {
    uint64_t id;
    std::unique_ptr<SharedMemory> memory;
  };

  Channel& channel_;
  Completions& completions_;
  Spinner spinner_;
  // Descriptors must reach the socket in the order of their commands.
  std::mutex attach_mutex_;
  uint64_t made_ = 0;
  std::mutex mutex_;
  std::map<const std::byte*, Segment, std::greater<>> segments_;
};

}  // namespace calrun::shim
