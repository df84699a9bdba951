#include "shim/cuda/launches.h"

#include <unordered_map>

#include <map>
#include "shim/core/call_scope.h"
#include "shim/core/per_process.h"
#include "shim/cuda/host_memory.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

struct KnownFunctions {
  std::mutex mutex;
  std::unordered_map<CUfunction, Parameters> parameters;
  // Only while calls are recorded.
  std::unordered_map<CUfunction, std::string> names;
  // Each one's part of Epochs::attributes.
  std::map<std::pair<CUfunction, int>, uint64_t> settings;
  std::atomic<uint64_t> version{0};
};

std::string name_of_function(CUfunction function) {
  auto& known = per_process<KnownFunctions>();
  const std::lock_guard lock(known.mutex);
  std::string& name = known.names[function];
  if (!name.empty()) return name;
  Reply reply = Client::get().exchange(Command(Op::kGetName, function));
  return name = reply.status == CUDA_SUCCESS ? reply.payload.get_string() : "";
}

Bytes buffer_in(void** extra) {
  const std::byte* buffer = nullptr;
  size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    require(extra[1] != nullptr &&
            (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER || extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE));
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const std::byte*>(extra[1]);
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const size_t*>(extra[1]);
  }
  require(size <= kMostArgumentBytes && (buffer != nullptr || size == 0));
  return {buffer, size};
}

// A kernel reaches registered memory at its twin. Where it could follow a pointer to pageable memory, that would lead
// into the worker. Only a whole parameter is sure to be meant for it: a structure may have one for the host's use.
[[gnu::noinline]] void inspect_arguments(Command& command, std::span<std::byte> bytes,
                                         std::span<const Parameter> parameters) {
  constexpr uint64_t kLeastMapped = uint64_t{1} << 40;
  Client& client = Client::get();
  for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    auto& word = *reinterpret_cast<uint64_t*>(&bytes[at]);
    const auto is_workers = [&] { return client.addresses.owner_of(word) == AddressSpace::Owner::kWorker; };
    if (word < static_cast<uint64_t>(getpagesize()) || word >> 48 != 0 ||
        command.thread.addresses_of_worker.get(reinterpret_cast<void*>(word >> 12), 0, is_workers))
      continue;
    const auto is_whole = [&](const Parameter& each) { return each.offset == at && each.size == sizeof word; };
    if (const auto range = HostMemory::get().find(word); range && range->kind == HostRange::kRegistered) {
      word = HostMemory::get().show_to_device(word);
    } else if (client.reaches_pageable && word >= kLeastMapped && std::ranges::any_of(parameters, is_whole) &&
               is_readable(reinterpret_cast<void*>(word), 1)) {
      refuse("a kernel argument that points to pageable memory (cuMemHostRegister makes it reachable)");
    }
  }
}

// Returns the stream as the worker knows it.
[[gnu::always_inline]] inline CUstream put_configuration(Command& command, const CUlaunchConfig& config) {
  require(config.numAttrs <= kMostElements && (config.attrs != nullptr || config.numAttrs == 0));
  CUstream stream = command.thread.resolve(config.hStream);
  command.emplace<CUlaunchConfig>(config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.blockDimY,
                                  config.blockDimZ, config.sharedMemBytes, stream, nullptr, 0U);
  command.put_array(std::span(config.attrs, config.numAttrs));
  return stream;
}

[[gnu::always_inline]] inline bool has_fixed_clusters(Client& client, Thread& thread, CUfunction function) {
  return thread.fixed_clusters
      .get(function, client.epochs.attributes + client.epochs.everything,
           [&] {
             Reply reply = client.ask_once(Command(Op::kHasFixedClusters, function));
             return std::optional(reply.status != CUDA_SUCCESS || reply.payload.get<uint8_t>() != 0);
           })
      .value_or(true);
}

// `which` is an attribute, or -1 for the cache's configuration.
CUresult note_setting(CUresult status, CUfunction function, int which, int value) {
  check(status);
  auto& known = per_process<KnownFunctions>();
  const std::lock_guard lock(known.mutex);
  const uint64_t digest = ValidationKey().add(number_of(function), which).add(value).digest();
  Client::get().epochs.attributes ^= digest ^ std::exchange(known.settings[{function, which}], digest);
  return CUDA_SUCCESS;
}

uint64_t pair(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

// How much of an attribute's value counts. The rest of the union is whatever was on the application's stack.
size_t used_size(CUlaunchAttributeID id) {
  switch (id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
      return 0;
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
      return sizeof(int);
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
      return sizeof(CUlaunchAttributeValue::clusterDim);
    default:
      return sizeof(CUlaunchAttributeValue);
  }
}

bool may_restrict_grid(const CUlaunchAttribute& attribute) {
  switch (attribute.id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
      return false;
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
      return attribute.value.cooperative != 0;
    default:
      return true;
  }
}

CUresult finish_launch(Client& client, CUresult status, CUstream stream) {
  const bool waits = client.launches_block || runtime_options().checks_at_launch;
  return status == CUDA_SUCCESS && waits && !is_capturing(stream) ? client.await_stream(stream) : status;
}

void check_before_launch(CUstream stream) {
  if (runtime_options().checks_at_launch && !is_capturing(stream)) check(Client::get().await_stream(stream));
}

CUresult ask_about_clusters(int* answer, CUfunction function, const CUlaunchConfig* config, bool counts_clusters) {
  Client& client = Client::get();
  Command command(Op::kClusterOccupancy, function);
  put_configuration(command, given(config));
  command.put(static_cast<uint8_t>(counts_clusters));
  Reply reply = client.exchange(command);
  check(static_cast<CUresult>(reply.status));
  given(answer) = reply.payload.get<int>();
  return CUDA_SUCCESS;
}

}  // namespace

Parameters parameters_of(CUfunction function) {
  auto& known = per_process<KnownFunctions>();
  std::unique_lock lock(known.mutex);
  if (const auto found = known.parameters.find(function); found != known.parameters.end()) return found->second;
  lock.unlock();
  Reply reply = Client::get().call(Op::kGetParameters, function);
  const auto answered = reply.payload.get_array<Parameter>();
  lock.lock();
  return known.parameters[function] = std::make_shared<std::vector<Parameter>>(answered.begin(), answered.end());
}

void forget_functions() {
  ++Client::get().epochs.everything;
  auto& known = per_process<KnownFunctions>();
  const std::lock_guard lock(known.mutex);
  known.parameters.clear();
  known.names.clear();
  known.settings.clear();
  ++known.version;
}

uint64_t put_arguments(Command& command, CUfunction function, void** one_by_one, void** extra) {
  require(one_by_one == nullptr || extra == nullptr);
  if (one_by_one == nullptr) {
    const Bytes buffer = extra != nullptr ? buffer_in(extra) : Bytes();
    command.put(buffer.empty() ? Arguments::kNone : Arguments::kInOneBuffer);
    const std::span bytes(command.reserve_array(buffer.size()), buffer.size());
    std::ranges::copy(buffer, bytes.begin());
    if (!buffer.empty() && Client::get().inspects_arguments)
      inspect_arguments(command, bytes, *parameters_of(function));
    return buffer.size();
  }
  const Parameters& parameters = command.thread.functions.get(function, per_process<KnownFunctions>().version,
                                                              [&] { return parameters_of(function); });
  command.put(Arguments::kOneByOne);
  const size_t size = parameters->empty() ? 0 : parameters->back().offset + parameters->back().size;
  std::byte* bytes = command.reserve_array(size);
  // The gaps between parameters may hold an earlier launch's.
  const bool inspects = Client::get().inspects_arguments.load(std::memory_order_relaxed);
  if (inspects) std::memset(bytes, 0, size);
  for (const Parameter& parameter : *parameters) {
    require(*one_by_one != nullptr);
    copy_value(bytes + parameter.offset, *one_by_one++, parameter.size);
  }
  if (inspects) inspect_arguments(command, {bytes, size}, *parameters);
  return UINT64_MAX;
}

CUresult manual::cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  Client& client = Client::get();
  CallScope::note_kernel([&] { return name_of_function(function); });
  Command command(Op::kLaunch, function);
  CUstream stream = put_configuration(command, given(config));
  ValidationKey key;
  key.add(number_of(function), number_of(stream));
  // Without clusters or a cooperative grid, only a grid's limits count, which are one less than a power of two.
  const std::span attributes(config->attrs, config->numAttrs);
  const bool is_exact =
      std::ranges::any_of(attributes, may_restrict_grid) || has_fixed_clusters(client, command.thread, function);
  const auto grid = [&](unsigned size) -> uint32_t { return is_exact ? size : std::bit_width(size); };
  key.add(pair(grid(config->gridDimX), config->blockDimX), pair(grid(config->gridDimY), config->blockDimY));
  key.add(pair(grid(config->gridDimZ), config->blockDimZ),
          pair(config->sharedMemBytes, client.epochs.of(number_of(stream))));
  key.add(put_arguments(command, function, arguments, extra), client.epochs.attributes ^ (is_exact ? 1 : 0));
  for (const CUlaunchAttribute& attribute : attributes) {
    key.add(attribute.id).add(bytes_of(attribute.value).first(used_size(attribute.id)));
  }
  check_before_launch(config->hStream);
  const CUresult status = client.submit(command, key);
  if (config->numAttrs != 0) ++client.epochs.records;
  return finish_launch(client, status, config->hStream);
}

CUresult manual::cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                CUstream stream, void** arguments, void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, nullptr, 0};
  return manual::cuLaunchKernelEx(&config, function, arguments, extra);
}

CUresult manual::cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                           unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                           CUstream stream, void** arguments) {
  CUlaunchAttribute cooperative{};
  cooperative.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  cooperative.value.cooperative = 1;
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, &cooperative, 1};
  return manual::cuLaunchKernelEx(&config, function, arguments, nullptr);
}

CUresult manual::cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return note_setting(forward::cuFuncSetAttribute(function, attribute, value), function, attribute, value);
}

CUresult manual::cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) {
  return note_setting(forward::cuFuncSetCacheConfig(function, config), function, -1, config);
}

CUresult manual::cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  check_before_launch(stream);
  const CUresult status = forward::cuGraphLaunch(graph, stream);
  ++Client::get().epochs.records;
  return finish_launch(Client::get(), status, stream);
}

CUresult manual::cuOccupancyMaxActiveClusters(int* count, CUfunction function, const CUlaunchConfig* config) {
  return ask_about_clusters(count, function, config, true);
}

CUresult manual::cuOccupancyMaxPotentialClusterSize(int* size, CUfunction function, const CUlaunchConfig* config) {
  return ask_about_clusters(size, function, config, false);
}

CUresult manual::cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, CUfunction function,
                                                           CUoccupancyB2DSize shared_size_of, size_t shared_size,
                                                           int limit, unsigned flags) {
  Client& client = Client::get();
  require(grid != nullptr && block != nullptr);
  // The worker cannot call the function, so it gets all its answers.
  constexpr int kLargestBlock = 1024;
  std::vector<size_t> sizes;
  if (shared_size_of != nullptr) sizes.push_back(0);
  for (int size = 1; shared_size_of != nullptr && size <= (limit > 0 ? std::min(limit, kLargestBlock) : kLargestBlock);
       ++size) {
    sizes.push_back(shared_size_of(size));
  }
  Reply reply = client.call(Op::kBlockOccupancy, function, shared_size, limit, flags, sizes);
  *grid = reply.payload.get<int>();
  *block = reply.payload.get<int>();
  return CUDA_SUCCESS;
}

CUresult manual::cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction function,
                                                  CUoccupancyB2DSize shared_size_of, size_t shared_size, int limit) {
  return manual::cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, shared_size_of, shared_size, limit,
                                                           0);
}

}  // namespace calrun::shim::cuda
