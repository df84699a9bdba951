// Stream capture, and the calls that it forbids.

#include "tests/cuda/driver/graphs.h"

namespace calrun::test_driver {

struct Capture {
  uint64_t id = 0;
  std::shared_ptr<Graph> graph;
  bool owns_graph = false;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const ThisThread* thread = nullptr;
  // The first is where it began. Empty once it has ended.
  std::vector<Stream*> streams;
  bool invalidated = false;
};

namespace {

auto& open_captures = immortal<std::vector<std::shared_ptr<Capture>>>();

template <typename Predicate>
void forbid_captures(CUresult code, Predicate conflicts) {
  bool any = false;
  for (const auto& capture : open_captures) {
    if (conflicts(*capture)) any = capture->invalidated = true;
  }
  require(!any, code);
}

[[noreturn]] void invalidate(Capture& capture, CUresult code) {
  capture.invalidated = true;
  fail(code);
}

bool blocks_legacy_stream(const Capture& capture, const Stream& legacy) {
  return std::any_of(capture.streams.begin(), capture.streams.end(), [&](const Stream* stream) {
    return stream->owner == legacy.owner && !(stream->flags & CU_STREAM_NON_BLOCKING);
  });
}

Capture& valid_capture(const Stream& stream) {
  require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return *stream.capture;
}

void add_to_frontier(Frontier& frontier, const std::vector<Edge>& edges) {
  for (const Edge& edge : edges) frontier.add(edge.from->handle(), edge.data);
}

void begin_capture(CUstream handle, CUgraph graph, const CUgraphNode* after, const CUgraphEdgeData* data, size_t count,
                   CUstreamCaptureMode mode) {
  static uint64_t last_id = 0;
  const auto stream = find_stream(handle);
  stream->owner->checked();
  require(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  require(!stream->is_legacy(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  const auto target = graph ? lookup<Graph>(graph) : new_graph(Counted::kYes);
  require(!target->being_captured, CUDA_ERROR_ILLEGAL_STATE);
  add_to_frontier(stream->frontier, edges_from(*target, after, data, count));
  target->being_captured = true;
  stream->capture = std::make_shared<Capture>(Capture{++last_id, target, !graph, mode, &this_thread(), {stream.get()}});
  open_captures.push_back(stream->capture);
}

bool all_streams_joined(const Capture& capture) {
  std::set<CUgraphNode> behind_origin;
  for (std::vector<CUgraphNode> open = capture.streams.front()->frontier.nodes; !open.empty();) {
    CUgraphNode node = open.back();
    open.pop_back();
    if (!behind_origin.insert(node).second) continue;
    for (const Edge& edge : lookup<Node>(node)->dependencies) open.push_back(edge.from->handle());
  }
  return std::all_of(capture.streams.begin(), capture.streams.end(), [&](const Stream* stream) {
    const std::vector<CUgraphNode>& ends = stream->frontier.nodes;
    return std::all_of(ends.begin(), ends.end(), [&](CUgraphNode node) { return behind_origin.contains(node); });
  });
}

void close_capture(const std::shared_ptr<Capture>& capture) {
  for (Stream* stream : std::exchange(capture->streams, {})) {
    stream->capture = nullptr;
    stream->frontier = {};
  }
  capture->graph->being_captured = false;
  if (capture->invalidated && capture->owns_graph) destroy(*capture->graph);
  capture->graph = nullptr;
  std::erase(open_captures, capture);
}

}  // namespace

void Frontier::add(CUgraphNode node, CUgraphEdgeData data) {
  if (std::find(nodes.begin(), nodes.end(), node) != nodes.end()) return;
  nodes.push_back(node);
  edge_data.push_back(data);
}

void capture_operation(Stream& stream, Operation operation) {
  Graph& graph = *valid_capture(stream).graph;
  Frontier& frontier = stream.frontier;
  std::vector<Edge> edges = edges_from(graph, frontier.nodes.data(), frontier.edge_data.data(), frontier.nodes.size());
  const Node& node = add_node(graph, std::move(edges), std::move(operation));
  frontier = {};
  frontier.add(node.handle());
}

void capture_event_wait(Stream& stream, const Event& event) {
  if (!event.capture) {
    if (event.mark) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return;
  }
  require(!event.capture->streams.empty(), CUDA_ERROR_CAPTURED_EVENT);
  if (stream.is_legacy()) invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) {
    stream.capture = event.capture;
    event.capture->streams.push_back(&stream);
  } else if (stream.capture != event.capture) {
    event.capture->invalidated = true;
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  valid_capture(stream);
  for (size_t i = 0; i < event.frontier.nodes.size(); ++i) {
    stream.frontier.add(event.frontier.nodes[i], event.frontier.edge_data[i]);
  }
}

void abandon_capture(Stream& stream) {
  const auto capture = std::exchange(stream.capture, nullptr);
  if (!capture) return;
  if (capture->streams.front() == &stream) {
    capture->invalidated = true;
    close_capture(capture);
  }
  std::erase(capture->streams, &stream);
}

void forbid_capture_of(const Stream& stream) {
  if (stream.capture) invalidate(valid_capture(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void forbid_capture_of(const Event& event) {
  if (event.capture) invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
}

void forbid_captures_in(const Context& context) {
  forbid_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    return std::any_of(capture.streams.begin(), capture.streams.end(),
                       [&](const Stream* stream) { return stream->owner == &context; });
  });
}

void forbid_implicit_capture(const Stream& stream) {
  if (!stream.is_legacy()) return;
  forbid_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                  [&](const Capture& capture) { return blocks_legacy_stream(capture, stream); });
}

void begin_unsafe_call() {
  if (this_thread().capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  forbid_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Capture& capture) {
    if (capture.thread == &this_thread()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && this_thread().capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  require(static_cast<unsigned>(required(mode)) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(*mode, this_thread().capture_mode);
}

void cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  begin_capture(stream, nullptr, nullptr, nullptr, 0, mode);
}

void cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* after, const CUgraphEdgeData* data,
                                 size_t count, CUstreamCaptureMode mode) {
  require(graph);
  begin_capture(stream, graph, after, data, count, mode);
}

void cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  const auto stream = find_stream(handle);
  const auto capture = stream->capture;
  set_optional(graph, nullptr);
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  require(graph || !capture->owns_graph);
  if (capture->streams.front() != stream.get()) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == &this_thread(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  const CUresult error =
      capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  capture->invalidated = capture->invalidated || !all_streams_joined(*capture);
  if (!capture->invalidated) set_optional(graph, capture->graph->handle());
  close_capture(capture);
  require(!capture->invalidated, error);
}

void cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                               const CUgraphNode** nodes, const CUgraphEdgeData** data, size_t* count) {
  const auto stream = find_stream(handle);
  require(status && (nodes || !data));
  for (const auto& capture : open_captures) {
    require(!stream->is_legacy() || !blocks_legacy_stream(*capture, *stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!stream->capture) return;
  *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  if (stream->capture->invalidated) return;
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  const Frontier& frontier = stream->frontier;
  for (const CUgraphEdgeData& edge : frontier.edge_data) {
    require(!nodes || data || edge == CUgraphEdgeData{}, CUDA_ERROR_LOSSY_QUERY);
  }
  set_optional(id, stream->capture->id);
  set_optional(graph, stream->capture->graph->handle());
  set_optional(nodes, frontier.nodes.data());
  set_optional(data, frontier.edge_data.data());
  set_optional(count, frontier.nodes.size());
}

void cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                               const CUgraphNode** nodes, size_t* count) {
  test_driver::cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, nullptr, count);
}

void cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  test_driver::cuStreamGetCaptureInfo_v3(stream, status, id, nullptr, nullptr, nullptr, nullptr);
}

void cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  test_driver::cuStreamGetCaptureInfo(stream, status, nullptr);
}

void cuStreamUpdateCaptureDependencies_v2(CUstream handle, CUgraphNode* nodes, const CUgraphEdgeData* data,
                                          size_t count, unsigned flags) {
  const auto stream = find_stream(handle);
  require_flags(flags, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  const std::vector<Edge> edges = edges_from(*valid_capture(*stream).graph, nodes, data, count);
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream->frontier = {};
  add_to_frontier(stream->frontier, edges);
}

void cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count, unsigned flags) {
  test_driver::cuStreamUpdateCaptureDependencies_v2(stream, nodes, nullptr, count, flags);
}

}  // namespace calrun::test_driver
