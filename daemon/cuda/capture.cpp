// Every real capture is relaxed, so that one client's restricts no other. The shim keeps the modes' rules for its own.

#include "daemon/cuda/marshallers.h"

namespace calrun::worker::cuda {
namespace {

struct CaptureState {
  explicit CaptureState(const Stream& stream) {
    check(driver().cuStreamGetCaptureInfo_v3(stream.real, &status, &id, &graph, &nodes, &edges, &count));
  }

  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
};

template <class Begin>
CUresult begin_capture(Client& client, CUstream handle, CUstreamCaptureMode mode, const Begin& begin) {
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  Stream& stream = *client.stream(handle);
  require(stream.role != Stream::kLegacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  check(begin(stream.real));
  stream.context.captures[&stream] = CaptureState(stream).graph;
  return CUDA_SUCCESS;
}

const Stream& stream_to_ask_about(Client& client, CUstream handle) {
  const Stream& stream = *client.stream(handle);
  require(stream.role != Stream::kLegacy || stream.context.blocking_captures().empty(),
          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  return stream;
}

}  // namespace

CUresult Client::end_capture(const Stream& origin, CUgraph* graph) {
  const CUresult status = driver().cuStreamEndCapture(origin.real, graph);
  const auto capture = origin.context.captures.find(&origin);
  if (capture == origin.context.captures.end() || origin.is_capturing()) return status;
  const ObjectKey key = key_of<CUgraph>(capture->second);
  origin.context.captures.erase(capture);
  // Unless the client brought the graph, it could only borrow it so far.
  Object* entry = objects.find(key);
  if (entry != nullptr && entry->release) return status;
  if (status != CUDA_SUCCESS) {
    objects.forget(key);
  } else if (graph != nullptr) {
    objects.borrow(key);
    objects.get(key).release = [made = *graph] { return driver().cuGraphDestroy(made); };
  }
  return status;
}

void Client::abandon_capture(const Stream& origin) {
  if (!origin.context.captures.contains(&origin)) return;
  CUgraph graph = nullptr;
  end_capture(origin, &graph);
  origin.context.captures.erase(&origin);
}

CUresult custom::cuStreamBeginCapture_v2(Client& client, CUstream stream, CUstreamCaptureMode mode) {
  return begin_capture(client, stream, mode, [](CUstream real) {
    return driver().cuStreamBeginCapture_v2(real, CU_STREAM_CAPTURE_MODE_RELAXED);
  });
}

CUresult custom::cuStreamBeginCaptureToGraph(Client& client, CUstream stream, CUgraph graph, const CUgraphNode* nodes,
                                             const CUgraphEdgeData* edges, size_t count, CUstreamCaptureMode mode) {
  to_driver<CUgraph>(client, graph);
  if (nodes != nullptr) all_for_driver<CUgraphNode>(client, {nodes, count});
  return begin_capture(client, stream, mode, [&](CUstream real) {
    return driver().cuStreamBeginCaptureToGraph(real, graph, nodes, edges, count, CU_STREAM_CAPTURE_MODE_RELAXED);
  });
}

CUresult custom::cuStreamEndCapture(Client& client, CUstream stream, CUgraph* graph) {
  return client.end_capture(*client.stream(stream), graph);
}

CUresult custom::cuStreamIsCapturing(Client& client, CUstream stream, CUstreamCaptureStatus* status) {
  return driver().cuStreamIsCapturing(stream_to_ask_about(client, stream).real, status);
}

int32_t handlers::CaptureInfo(Client& client, Request& request) {
  CaptureState capture(stream_to_ask_about(client, request.in.get<CUstream>()));
  if (capture.status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    capture.graph = nullptr;
    capture.count = 0;
  }
  const ObjectKey graph = key_of<CUgraph>(capture.graph);
  client.objects.borrow(graph);
  const std::span nodes(capture.nodes, capture.count);
  for (CUgraphNode node : nodes) client.objects.borrow(key_of<CUgraphNode>(node), graph);
  std::vector<CUgraphEdgeData> edges(capture.count);
  if (capture.edges != nullptr) std::copy_n(capture.edges, capture.count, edges.begin());
  put(request.out, capture.status, capture.id, capture.graph, nodes, edges);
  return CUDA_SUCCESS;
}

int32_t handlers::OpenBoard(Client& client, Request& request) {
  const auto address = request.in.get<CUdeviceptr>();
  const Range* range = client.objects.range_at(address);
  if (client.board || range == nullptr || range->kind != Range::kPinned || address % alignof(HostCallBoard) != 0) {
    throw ProtocolError("a board must come once, in pinned memory");
  }
  client.objects.check_range(address, sizeof(HostCallBoard));
  client.board.emplace(*reinterpret_cast<HostCallBoard*>(address), range->state);
  return CUDA_SUCCESS;
}

int32_t handlers::HostCall(Client& client, Request& request) {
  const Stream& stream = client.enqueue_on(request.in.get<CUstream>());
  const auto gate = request.in.get<uint32_t>();
  if (!stream.is_capturing()) {
    client.host_calls().enqueue(stream.real, gate);
    return CUDA_SUCCESS;
  }
  const CaptureState capture(stream);
  require(capture.status == CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  const auto call = client.host_calls().make_graph(gate, stream.context.real.get());
  CUgraphNode node = ask(driver().cuGraphAddChildGraphNode, capture.graph, capture.nodes, capture.count, call.get());
  return driver().cuStreamUpdateCaptureDependencies_v2(stream.real, &node, nullptr, 1,
                                                       CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

}  // namespace calrun::worker::cuda
