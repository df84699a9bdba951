#pragma once

#include "tests/cuda/driver/contexts.h"

namespace calrun::test_driver {

using Attributes = std::map<CUlaunchAttributeID, CUlaunchAttributeValue>;

// Given the context of the stream that runs it.
using StreamWork = std::function<void(Context&)>;

// A checked piece of work, the same for a stream as for a graph node.
struct Operation {
  explicit Operation(CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY, Context* its_context = nullptr)
      : context(its_context) {
    parameters.type = type;
  }

  CUgraphNodeParams parameters{};
  Context* context;
  // May throw, which is a fault. Null for the types that a graph's launch handles itself.
  StreamWork run;
  // What `parameters` points at.
  std::shared_ptr<void> storage;
  Attributes attributes;
};

Operation kernel_operation(const CUDA_KERNEL_NODE_PARAMS_v3& launch, Context* context_for_kernels);
Operation copy_operation(const CUDA_MEMCPY3D& copy, Context& context);
Operation memset_operation(const CUDA_MEMSET_NODE_PARAMS_v2& fill, Context& context);
Operation host_operation(CUhostFn function, void* data);
Operation batch_operation(const CUstreamBatchMemOpParams* items, unsigned count, Context& context);
Operation event_operation(CUgraphNodeType type, CUevent event);
Operation allocation_operation(const CUDA_MEM_ALLOC_NODE_PARAMS_v2& request);
Operation free_operation(CUdeviceptr address);

struct Capture;

// The nodes on which the next captured node will depend.
struct Frontier {
  void add(CUgraphNode node, CUgraphEdgeData data = {});

  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edge_data;
};

struct Stream : ObjectWith<CUstream> {
  void retire() override;

  bool is_legacy() const { return this == owner->state.legacy_stream.get(); }
  // What the next task waits for in other streams.
  Marks implicit_dependencies() const;
  // What a synchronisation waits for.
  Marks pending() const;
  // The work is skipped after a fault.
  Mark enqueue(StreamWork work, Marks after = {});
  Mark enqueue_even_after_fault(Work work, Marks after = {});
  // Enqueues or captures. Gives null in the second case.
  Mark submit(Operation operation);

  unsigned flags = 0;
  Attributes attributes;
  std::shared_ptr<Lane> lane = std::make_shared<Lane>();
  std::shared_ptr<Capture> capture;
  Frontier frontier;
};

std::shared_ptr<Stream> new_stream(Context& context, unsigned flags, Counted counted);
// Also takes the three names of default streams.
std::shared_ptr<Stream> find_stream(CUstream handle);
// The same for a call that gives it work or waits for it: checks for faults and for clashes with captures.
std::shared_ptr<Stream> use_stream(CUstream handle);

struct Event : ObjectWith<CUevent> {
  void record(Mark new_mark);

  unsigned flags = 0;
  Mark mark;
  // Set if it was last recorded in a capture.
  std::shared_ptr<Capture> capture;
  Frontier frontier;
};

void record_event(Event& event, Stream& stream, unsigned flags);

// In capture.cpp. Those that throw also invalidate the captures concerned.
void capture_operation(Stream& stream, Operation operation);
void capture_event_wait(Stream& stream, const Event& event);
void abandon_capture(Stream& stream);
void forbid_capture_of(const Stream& stream);
void forbid_capture_of(const Event& event);
void forbid_captures_in(const Context& context);
void forbid_implicit_capture(const Stream& stream);
// For the calls that the capture modes restrict.
void begin_unsafe_call();

}  // namespace calrun::test_driver
