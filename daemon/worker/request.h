#pragma once

#include <memory>
#include <vector>

#include "daemon/worker/client_link.h"
#include "daemon/worker/segments.h"
#include "protocol/ipc/wire.h"

namespace calrun::worker {

// One command, already copied out of shared memory. While it lives, it is its thread's current one.
class Request {
 public:
  Request(uint16_t its_op, Bytes its_arguments, Writer& its_out, Segments& its_segments, Reply its_reply)
      : op(its_op),
        arguments(its_arguments),
        in(arguments),
        out(its_out),
        segments(its_segments),
        reply(std::move(its_reply)),
        outer_(std::exchange(current, this)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { current = outer_; }

  bool is_posted() const { return !reply.token; }

  // The arguments, in memory that outlasts the request.
  const std::shared_ptr<const std::vector<std::byte>>& keep_arguments() {
    if (!storage) storage = std::make_shared<std::vector<std::byte>>(arguments.begin(), arguments.end());
    return storage;
  }

  static inline thread_local Request* current = nullptr;

  const uint16_t op;
  const Bytes arguments;
  Reader in;
  Writer& out;
  Segments& segments;
  // Whoever takes it answers later.
  Reply reply;
  // Set if they have such memory already.
  std::shared_ptr<const std::vector<std::byte>> storage;
  // A handler clears it if the client is to wait for the next command like this one too.
  bool validates = true;
  // The worker carries out a command of the past again.
  bool is_replayed = false;

 private:
  Request* outer_;
};

}  // namespace calrun::worker
