#pragma once

// A client's context is its share of a device's one real context. All real streams are non-blocking, so that clients
// never wait for each other, and the legacy stream's ordering is rebuilt from events among the client's own streams.

#include <map>
#include <set>

#include "daemon/cuda/driver_state.h"
#include "daemon/worker/activity.h"

namespace calrun::worker::cuda {

using Event = std::shared_ptr<CUevent_st>;
class Context;
using Contexts = std::vector<std::unique_ptr<Context>>;

struct Stream {
  // Only kBlocking streams are ordered with the legacy one.
  enum Role { kLegacy, kBlocking, kNonBlocking };

  Stream(Context& owner, Role its_role, int priority);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  void finish_through(uint64_t command) {
    finished = std::max(finished, command);
    activity.finish_through(command);
  }
  bool is_busy() const { return finished < submitted; }
  bool is_capturing() const;
  // An event after all that the stream has now.
  Event mark() const;
  void wait_for(const Stream& other) const;

  Context& context;
  const Role role;
  CUstream real = nullptr;
  Activity activity;
  // For staged copies. It is made on first use.
  std::unique_ptr<Stream> dedicated;
  // Counts of commands.
  uint64_t submitted = 0;
  uint64_t finished = 0;
  uint64_t last_that_may_assert = 0;
  // For a blocking stream: how many of its commands the legacy stream is behind, and the other way round.
  uint64_t ahead_of_legacy = 0;
  uint64_t behind_legacy = 0;
};

// For the session's thread only. It must outlive its streams and marks.
class Context {
 public:
  Context(CUcontext its_handle, Device& its_device, std::shared_ptr<ClientLink> its_link, const Contexts& all);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const std::shared_ptr<Stream>& add_stream(Stream::Role role, int priority = 0);
  void remove_stream(const Stream& stream);
  const std::vector<std::shared_ptr<Stream>>& streams() const { return streams_; }
  // For a handle that stands for the legacy stream or a thread's own.
  const std::shared_ptr<Stream>& default_stream(CUstream name);
  // Null if the thread had none.
  std::shared_ptr<Stream> take_stream_of_thread(CUstream name);

  // Orders the stream's next command as the legacy stream's rules say.
  void prepare(Stream& stream);
  // The streams that a synchronisation of this one waits for, or with null, of the whole context.
  // Throws if a capture forbids that, and spoils the capture, as the driver does.
  std::vector<std::shared_ptr<Stream>> awaited_by(const std::shared_ptr<Stream>& stream);
  // In any context of the client's, because a capture can take in the streams of others.
  bool has_any_capture() const;
  // The streams that are being captured and that the legacy stream would have to wait for.
  std::vector<Stream*> blocking_captures() const;
  void record_after_all(CUevent event);
  void make_all_wait_for(CUevent event);
  Event spare_event();

  CUcontext handle;
  Device& device;
  const std::shared_ptr<ClientLink> link;
  const RealContext real;
  const uint64_t id;
  // The streams on which a capture began, and its graph.
  std::map<const Stream*, CUgraph> captures;
  std::map<CUlimit, size_t> limits;
  std::set<uint64_t> peers;
  CUfunc_cache cache_preference = CU_FUNC_CACHE_PREFER_NONE;

 private:
  void spoil_blocking_captures() const;
  void require_no_capture() const;

  const Contexts& all_;
  std::vector<CUevent> spare_events_;
  std::vector<std::shared_ptr<Stream>> streams_;
  std::map<CUstream, std::shared_ptr<Stream>> default_streams_;
  // Has waited for every event given to make_all_wait_for, so that later streams can too.
  std::shared_ptr<Stream> prologue_;
};

}  // namespace calrun::worker::cuda
