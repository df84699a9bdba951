// Launches of kernels and graphs, and how their text finds its client.

#include "daemon/cuda/kernel_arguments.h"
#include "daemon/cuda/libraries.h"
#include "daemon/cuda/marshallers.h"

namespace calrun::worker::cuda {
namespace {

void collect_output_after(Client& client, const std::shared_ptr<Stream>& stream, const OutputRouter::Lease& lease) {
  const Event done = stream->mark();
  client.watch(stream.get(), done, false, [&client, stream, done, lease = lease](int32_t /*status*/) mutable {
    if (!lease) lease = client.tenant.worker.output_router.try_lease(client.link);
    // The driver writes the output when it synchronises.
    if (lease) driver().cuEventSynchronize(done.get());
    lease = nullptr;
  });
}

template <class Launch>
CUresult run_kernels(Client& client, CUstream handle, CodeTraits traits, const Launch& launch) {
  const std::shared_ptr<Stream> stream = client.stream(handle);
  const bool is_captured = stream->is_capturing();
  if (is_captured) client.traits_of_graphs.include(std::exchange(traits, {}));
  const OutputRouter::Lease lease = traits.may_print ? client.lease_output() : nullptr;
  if (traits.may_print) stream->context.device.has_printed = true;
  if (!is_captured) {
    client.tenant.record.launches.add();
    client.tenant.scheduler.before_launch(stream->context.device.shared().contention,
                                          [&] { return client.fence(stream); });
  }
  client.enqueue_on(stream);
  if (!is_captured) stream->activity.launch(stream->submitted);
  check(client.with_all_memory([&] { return launch(stream->real); }));
  if (traits.may_assert) stream->last_that_may_assert = stream->submitted;
  if (traits.may_print) collect_output_after(client, stream, lease);
  return CUDA_SUCCESS;
}

// The driver gives a graph the memory that another has used, unless it has been trimmed.
CUresult take_memory_of(Client& client, CUgraphExec graph, const PoolCharges::Call& launch) {
  if (!client.pool_charges.allocates(graph)) return launch();
  for (Device* device : client.devices) {
    const uint64_t last = device->user_of_graph_memory.exchange(client.id);
    if (last != 0 && last != client.id) driver().cuDeviceGraphMemTrim(device->handle);
  }
  return client.pool_charges.launch(launch, graph);
}

// A client's launch configuration, but for its stream, as the driver takes it.
struct Configuration {
  Configuration(Client& client, Reader& in)
      : config(in.get<CUlaunchConfig>()),
        attributes(all_for_driver<CUlaunchAttribute>(client, in.get_array<CUlaunchAttribute>())) {
    config.attrs = attributes.empty() ? nullptr : attributes.data();
    config.numAttrs = attributes.size();
  }

  CUlaunchConfig config;
  std::vector<CUlaunchAttribute> attributes;
};

thread_local std::span<const size_t> shared_size_of_block;

size_t look_up_shared_size(int block_size) {
  return static_cast<size_t>(block_size) < shared_size_of_block.size() ? shared_size_of_block[block_size] : 0;
}

}  // namespace

int32_t handlers::Launch(Client& client, Request& request) {
  auto* function = request.in.get<CUfunction>();
  const Object& code = client.objects.get(key_of_function(client, function));
  const CodeTraits traits = code.traits;
  Configuration launch(client, request.in);
  if (code.key.kind == kKindOf<CUkernel>)
    function = in_context(client, function, client.stream(launch.config.hStream)->context);
  KernelArguments arguments(client, function, request.in);
  return run_kernels(client, launch.config.hStream, traits, [&](CUstream real) {
    launch.config.hStream = real;
    return driver().cuLaunchKernelEx(&launch.config, function, arguments.one_by_one(), arguments.extra());
  });
}

int32_t handlers::HasFixedClusters(Client& client, Request& request) {
  auto* function = request.in.get<CUfunction>();
  const bool is_kernel = client.objects.get(key_of_function(client, function)).key.kind == kKindOf<CUkernel>;
  int width = 0;
  if (is_kernel && Client::has_current_context()) {
    auto* kernel = reinterpret_cast<CUkernel>(in_context(client, function, client.context()));
    check(blocking([&] { return driver().cuKernelGetFunction(&function, kernel); }));
  }
  const CUresult status = driver().cuFuncGetAttribute(&width, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, function);
  put(request.out, static_cast<uint8_t>(status != CUDA_SUCCESS || width != 0));
  return CUDA_SUCCESS;
}

CUresult custom::cuGraphLaunch(Client& client, CUgraphExec graph, CUstream stream) {
  to_driver<CUgraphExec>(client, graph);
  return run_kernels(client, stream, client.traits_of_graphs, [&](CUstream real) {
    return take_memory_of(client, graph, [&] { return driver().cuGraphLaunch(graph, real); });
  });
}

CUresult custom::cuGraphUpload(Client& client, CUgraphExec graph, CUstream stream) {
  to_driver<CUgraphExec>(client, graph);
  CUstream real = client.enqueue_on(stream).real;
  return take_memory_of(client, graph, [&] { return driver().cuGraphUpload(graph, real); });
}

int32_t handlers::ClusterOccupancy(Client& client, Request& request) {
  auto* function = for_driver<CUfunction>(client, request.in.get<CUfunction>());
  Configuration launch(client, request.in);
  launch.config.hStream = client.stream(launch.config.hStream)->real;
  const bool counts_clusters = request.in.get<uint8_t>() != 0;
  put(request.out,
      ask(counts_clusters ? driver().cuOccupancyMaxActiveClusters : driver().cuOccupancyMaxPotentialClusterSize,
          function, &launch.config));
  return CUDA_SUCCESS;
}

int32_t handlers::BlockOccupancy(Client& client, Request& request) {
  auto* function = for_driver<CUfunction>(client, request.in.get<CUfunction>());
  const auto shared_size = request.in.get<size_t>();
  const auto limit = request.in.get<int>();
  const auto flags = request.in.get<unsigned>();
  shared_size_of_block = request.in.get_array<size_t>();
  int grid = 0;
  int block = 0;
  check(driver().cuOccupancyMaxPotentialBlockSizeWithFlags(&grid, &block, function,
                                                           shared_size_of_block.empty() ? nullptr : look_up_shared_size,
                                                           shared_size, limit, flags));
  put(request.out, grid, block);
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
