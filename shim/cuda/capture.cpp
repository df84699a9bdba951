// The worker captures in relaxed mode, so the rules of the stricter modes are kept here, among this process's threads.

#include "shim/cuda/capture.h"

#include "shim/core/per_process.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

struct Capture {
  uint64_t thread;
  CUstreamCaptureMode mode;
  const Context* context;
};

struct Captures {
  // What cuStreamGetCaptureInfo has last pointed the application to.
  struct Dependencies {
    std::vector<CUgraphNode> nodes;
    std::vector<CUgraphEdgeData> edges;
  };

  template <class Condition>
  void forget_if(const Condition& condition) {
    const std::lock_guard lock(mutex);
    std::erase_if(by_origin, condition);
    Client::get().captures = by_origin.size();
    if (by_origin.empty()) dependencies.clear();
  }

  std::mutex mutex;
  std::map<CUstream, Capture> by_origin;
  std::map<CUstream, Dependencies> dependencies;
};

CUresult note_beginning(CUresult status, CUstream stream, CUstreamCaptureMode mode) {
  check(status);
  const Context* context = nullptr;
  if (CUcontext handle = nullptr; forward::cuStreamGetCtx(stream, &handle) == CUDA_SUCCESS)
    context = Contexts::get().find(handle);
  auto& captures = per_process<Captures>();
  const std::lock_guard lock(captures.mutex);
  captures.by_origin[Thread::get().resolve(stream)] = {Thread::get().id, mode, context};
  Client::get().captures = captures.by_origin.size();
  return CUDA_SUCCESS;
}

// Whether `is_offended` picks any capture of a strict mode. To the driver, a query is an error that spoils one.
template <class Condition>
bool spoil_captures(const Condition& is_offended) {
  auto& captures = per_process<Captures>();
  const std::lock_guard lock(captures.mutex);
  bool any = false;
  for (const auto& [origin, capture] : captures.by_origin) {
    if (capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED || !is_offended(origin, capture)) continue;
    forward::cuStreamQuery(origin);
    any = true;
  }
  return any;
}

}  // namespace

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (Client::get().captures != 0) forward::cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void require_safe_in_capture() {
  const Thread& thread = Thread::get();
  if (Client::get().captures == 0 || thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  const bool is_forbidden = spoil_captures([&](CUstream /*origin*/, const Capture& capture) {
    return capture.thread == thread.id ||
           (capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
  });
  require(!is_forbidden, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void forget_capture_of(CUstream destroyed) {
  per_process<Captures>().forget_if([&](const auto& capture) { return capture.first == destroyed; });
}

void forget_captures_of(const Context& destroyed) {
  per_process<Captures>().forget_if([&](const auto& capture) { return capture.second.context == &destroyed; });
}

CUresult manual::cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  require(given(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(*mode, Thread::get().capture_mode);
  return CUDA_SUCCESS;
}

CUresult manual::cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  return note_beginning(forward::cuStreamBeginCapture_v2(stream, mode), stream, mode);
}

CUresult manual::cuStreamBeginCapture(CUstream stream) {
  return manual::cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult manual::cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* nodes,
                                             const CUgraphEdgeData* edges, size_t count, CUstreamCaptureMode mode) {
  return note_beginning(forward::cuStreamBeginCaptureToGraph(stream, graph, nodes, edges, count, mode), stream, mode);
}

CUresult manual::cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  Client::get();
  CUstream ending = Thread::get().resolve(stream);
  const bool is_of_another_thread = spoil_captures(
      [&](CUstream origin, const Capture& capture) { return origin == ending && capture.thread != Thread::get().id; });
  const CUresult status = forward::cuStreamEndCapture(stream, graph);
  if (status != CUDA_SUCCESS) set_if_given(graph, nullptr);
  if (status == CUDA_SUCCESS || !is_capturing(stream)) forget_capture_of(ending);
  return is_of_another_thread ? CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD : status;
}

// Libraries ask before nearly every launch.
CUresult manual::cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  Client& client = Client::get();
  const ValidationKey key =
      client.completed(ValidationKey().add(number_of(stream), client.epochs.of(number_of(stream))),
                       Op::cuStreamIsCapturing, Thread::get().current_handle());
  if (client.captures == 0 && client.connection.validated().contains(key)) {
    given(status) = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
  }
  check(forward::cuStreamIsCapturing(stream, status));
  if (client.captures == 0) client.connection.validated().add(key);
  return CUDA_SUCCESS;
}

CUresult manual::cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                           CUgraph* graph, const CUgraphNode** nodes, const CUgraphEdgeData** edges,
                                           size_t* count) {
  Client& client = Client::get();
  require(status != nullptr && (edges == nullptr || nodes != nullptr));
  if (client.captures == 0) return manual::cuStreamIsCapturing(stream, status);
  Reply reply = client.call(Op::kCaptureInfo, Thread::get().resolve(stream));
  *status = reply.payload.get<CUstreamCaptureStatus>();
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  set_if_given(id, reply.payload.get<cuuint64_t>());
  set_if_given(graph, reply.payload.get<CUgraph>());
  const auto found_nodes = reply.payload.get_array<CUgraphNode>();
  const auto found_edges = reply.payload.get_array<CUgraphEdgeData>();
  require(nodes == nullptr || edges != nullptr || are_plain(found_edges), CUDA_ERROR_LOSSY_QUERY);
  auto& captures = per_process<Captures>();
  const std::lock_guard lock(captures.mutex);
  Captures::Dependencies& kept = captures.dependencies[Thread::get().resolve(stream)];
  kept.nodes.assign(found_nodes.begin(), found_nodes.end());
  kept.edges.assign(found_edges.begin(), found_edges.end());
  set_if_given(nodes, kept.nodes.data());
  set_if_given(edges, kept.edges.data());
  set_if_given(count, kept.nodes.size());
  return CUDA_SUCCESS;
}

CUresult manual::cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                           CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
  return manual::cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, nullptr, count);
}

CUresult manual::cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  return manual::cuStreamGetCaptureInfo_v3(stream, status, id, nullptr, nullptr, nullptr, nullptr);
}

CUresult manual::cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count, unsigned flags) {
  return forward::cuStreamUpdateCaptureDependencies_v2(stream, nodes, nullptr, count, flags);
}

}  // namespace calrun::shim::cuda
