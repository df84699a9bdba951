// Every copy becomes a CUDA_MEMCPY3D, and follows the rules of "API synchronization behavior" in NVIDIA's manual.

#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

constexpr size_t kLargestStagedCopy = 64 << 10;

// One end of a copy, as the program describes it.
struct End {
  CUmemorytype type{};
  CUdeviceptr address = 0;
  CUarray array = nullptr;
  size_t x = 0, y = 0, z = 0;
  size_t pitch = 0, height = 0;
};

End in_host(const void* pointer) { return {CU_MEMORYTYPE_HOST, address_of(pointer)}; }
End in_device(CUdeviceptr address) { return {CU_MEMORYTYPE_DEVICE, address}; }
End anywhere(CUdeviceptr address) { return {CU_MEMORYTYPE_UNIFIED, address}; }
End in_array(CUarray array, size_t offset) { return {CU_MEMORYTYPE_ARRAY, 0, array, offset}; }

template <typename Copy>
End source_of(const Copy& copy) {
  const CUdeviceptr address = copy.srcMemoryType == CU_MEMORYTYPE_HOST ? address_of(copy.srcHost) : copy.srcDevice;
  End end{copy.srcMemoryType, address, copy.srcArray, copy.srcXInBytes, copy.srcY, 0, copy.srcPitch};
  if constexpr (requires { copy.Depth; }) std::tie(end.z, end.height) = std::tie(copy.srcZ, copy.srcHeight);
  return end;
}

template <typename Copy>
End destination_of(const Copy& copy) {
  const CUdeviceptr address = copy.dstMemoryType == CU_MEMORYTYPE_HOST ? address_of(copy.dstHost) : copy.dstDevice;
  End end{copy.dstMemoryType, address, copy.dstArray, copy.dstXInBytes, copy.dstY, 0, copy.dstPitch};
  if constexpr (requires { copy.Depth; }) std::tie(end.z, end.height) = std::tie(copy.dstZ, copy.dstHeight);
  return end;
}

CUDA_MEMCPY3D describe_copy(const End& to, const End& from, size_t width, size_t height = 1, size_t depth = 1) {
  const auto host = [](const End& end) { return end.type == CU_MEMORYTYPE_HOST ? pointer_to(end.address) : nullptr; };
  const auto device = [](const End& end) { return end.type == CU_MEMORYTYPE_HOST ? 0 : end.address; };
  // clang-format off
  return {from.x, from.y, from.z, 0, from.type, host(from), device(from), from.array, nullptr, from.pitch, from.height,
          to.x, to.y, to.z, 0, to.type, host(to), device(to), to.array, nullptr, to.pitch, to.height,
          width, height, depth};
  // clang-format on
}

CUDA_MEMCPY3D describe_copy(const CUDA_MEMCPY2D* copy) {
  require(copy);
  return describe_copy(destination_of(*copy), source_of(*copy), copy->WidthInBytes, copy->Height);
}

CUDA_MEMCPY3D describe_copy(const CUDA_MEMCPY3D_PEER* copy) {
  for (CUcontext context : {required(copy).srcContext, copy->dstContext}) given_or_current_context(context);
  return describe_copy(destination_of(*copy), source_of(*copy), copy->WidthInBytes, copy->Height, copy->Depth);
}

// One end of a copy, checked and located.
struct Side {
  CUdeviceptr row(size_t y, size_t z) const { return start + y * pitch + z * slice_pitch; }

  CUdeviceptr start = 0;
  size_t pitch = 0;
  size_t slice_pitch = 0;
  bool pageable = false;
  bool on_host = false;
};

Side locate(End end, const CUextent3D& extent) {
  require(end.type >= CU_MEMORYTYPE_HOST && end.type <= CU_MEMORYTYPE_UNIFIED);
  if (end.type == CU_MEMORYTYPE_ARRAY) {
    const auto array = lookup<Array>(end.array);
    require((end.x | extent.width) % array->element_size == 0 && end.x + extent.width <= array->pitch());
    require(end.y + extent.height <= array->rows() && end.z + extent.depth <= array->slices());
    end.address = array->region->base;
    end.pitch = array->pitch();
    end.height = array->rows();
  }
  if (extent.height > 1 || extent.depth > 1) require(end.pitch >= end.x + extent.width && end.pitch <= INT32_MAX);
  if (extent.depth > 1) require(end.height >= end.y + extent.height);
  require(end.address != 0);
  Side side{end.address + end.x, end.pitch, end.pitch * end.height};
  side.start = side.row(end.y, end.z);
  side.pageable = side.on_host = !region_at(side.start);
  if (side.pageable) {
    require(end.type != CU_MEMORYTYPE_DEVICE);
    return side;
  }
  const size_t span = side.row(extent.height - 1, extent.depth - 1) - side.start + extent.width;
  const auto region = region_holding(side.start, span);
  require(region->kind != Region::Kind::kMapped || !region->access.empty());
  side.on_host = region->is_host();
  require(end.type != CU_MEMORYTYPE_HOST || side.on_host || region->kind == Region::Kind::kManaged);
  return side;
}

struct Transfer {
  explicit Transfer(const CUDA_MEMCPY3D& copy)
      : extent{copy.WidthInBytes, copy.Height, copy.Depth},
        to(locate(destination_of(copy), extent)),
        from(locate(source_of(copy), extent)) {}

  size_t size() const { return extent.width * extent.height * extent.depth; }

  void operator()(Context& /*context*/) const { run(); }

  void run() const {
    Window window;
    for (size_t z = 0; z < extent.depth; ++z) {
      for (size_t y = 0; y < extent.height; ++y) copy_row(window, to.row(y, z), from.row(y, z));
    }
  }

  void copy_row(Window& window, CUdeviceptr destination, CUdeviceptr source) const {
    const auto reach = [&](const Side& side, CUdeviceptr address, Access access) {
      return side.pageable ? std::span(pointer_to(address), extent.width) : window.from(address, access);
    };
    for (size_t done = 0, piece = 0; done < extent.width; done += piece) {
      const std::span<std::byte> target = reach(to, destination + done, Access::kWrite);
      const std::span<std::byte> origin = reach(from, source + done, Access::kRead);
      piece = std::min({extent.width - done, target.size(), origin.size()});
      memmove(target.data(), origin.data(), piece);
    }
  }

  // Reads the source now.
  void stage() {
    staged = std::make_shared<std::vector<std::byte>>(size());
    Transfer gathering = *this;
    gathering.to = {address_of(staged->data()), extent.width, extent.width * extent.height, true, true};
    gathering.run();
    from = gathering.to;
  }

  CUextent3D extent;
  Side to;
  Side from;
  std::shared_ptr<std::vector<std::byte>> staged;
};

bool copies_nothing(const CUDA_MEMCPY3D& copy) { return copy.WidthInBytes == 0 || copy.Height == 0 || copy.Depth == 0; }

void copy_and_wait(const CUDA_MEMCPY3D& copy) {
  const auto stream = use_stream(nullptr);
  forbid_capture_of(*stream);
  if (copies_nothing(copy)) return;
  const Transfer transfer(copy);
  const Mark end = stream->enqueue(transfer);
  if (transfer.to.on_host || transfer.from.on_host) stream->owner->wait_for({end});
}

void copy_in_stream(const CUDA_MEMCPY3D& copy, CUstream handle) {
  current_context();
  const auto stream = use_stream(handle);
  if (copies_nothing(copy)) return;
  if (stream->capture) return capture_operation(*stream, copy_operation(copy, *stream->owner));
  Transfer transfer(copy);
  bool blocks = transfer.to.pageable || transfer.from.pageable || (transfer.to.on_host && transfer.from.on_host);
  if (transfer.from.pageable && !transfer.to.on_host && transfer.size() <= kLargestStagedCopy) {
    transfer.stage();
    blocks = false;
  }
  const Mark end = stream->enqueue(transfer);
  if (blocks) stream->owner->wait_for({end});
}

using BatchedCopy = std::pair<CUDA_MEMCPY3D, CUmemcpySrcAccessOrder>;

// A batch never blocks, so its pageable memory must stay until the stream has used it.
void copy_batch(const std::vector<BatchedCopy>& batch, CUstream handle) {
  const auto stream = use_stream(handle);
  require(!batch.empty() && !stream->is_legacy());
  forbid_capture_of(*stream);
  std::vector<Transfer> transfers;
  for (const auto& [copy, order] : batch) {
    require(!copies_nothing(copy) && order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM &&
            order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY);
    transfers.emplace_back(copy);
    if (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) transfers.back().stage();
  }
  for (const Transfer& transfer : transfers) stream->enqueue(transfer);
}

// Zero for a pointer.
size_t element_size_of(const CUmemcpy3DOperand& operand) {
  if (operand.type == CU_MEMCPY_OPERAND_TYPE_ARRAY) return lookup<Array>(operand.op.array.array)->element_size;
  require(operand.type == CU_MEMCPY_OPERAND_TYPE_POINTER);
  return 0;
}

End end_of_operand(const CUmemcpy3DOperand& operand, const CUextent3D& extent, size_t element) {
  if (operand.type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
    const auto& [array, offset] = operand.op.array;
    return {CU_MEMORYTYPE_ARRAY, 0, array, offset.x * element, offset.y, offset.z};
  }
  End end = anywhere(operand.op.ptr.ptr);
  end.pitch = (operand.op.ptr.rowLength ? operand.op.ptr.rowLength : extent.width) * element;
  end.height = operand.op.ptr.layerHeight ? operand.op.ptr.layerHeight : extent.height;
  return end;
}

CUDA_MEMCPY3D describe_peer_copy(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                                 size_t size) {
  for (CUcontext context : {to_context, from_context}) usable_context(context);
  return describe_copy(in_device(to), in_device(from), size);
}

}  // namespace

Operation copy_operation(const CUDA_MEMCPY3D& copy, Context& context) {
  require(!copies_nothing(copy));
  Operation operation(CU_GRAPH_NODE_TYPE_MEMCPY, &context);
  operation.parameters.memcpy = {0, 0, context.handle(), copy};
  operation.run = Transfer(copy);
  return operation;
}

void cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  copy_and_wait(describe_copy(anywhere(to), anywhere(from), size));
}

void cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
  copy_and_wait(describe_copy(in_device(to), in_host(from), size));
}

void cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
  copy_and_wait(describe_copy(in_host(to), in_device(from), size));
}

void cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
  copy_and_wait(describe_copy(in_device(to), in_device(from), size));
}

void cuMemcpyDtoA_v2(CUarray to, size_t offset, CUdeviceptr from, size_t size) {
  copy_and_wait(describe_copy(in_array(to, offset), in_device(from), size));
}

void cuMemcpyAtoD_v2(CUdeviceptr to, CUarray from, size_t offset, size_t size) {
  copy_and_wait(describe_copy(in_device(to), in_array(from, offset), size));
}

void cuMemcpyHtoA_v2(CUarray to, size_t offset, const void* from, size_t size) {
  copy_and_wait(describe_copy(in_array(to, offset), in_host(from), size));
}

void cuMemcpyAtoH_v2(void* to, CUarray from, size_t offset, size_t size) {
  copy_and_wait(describe_copy(in_host(to), in_array(from, offset), size));
}

void cuMemcpyAtoA_v2(CUarray to, size_t to_offset, CUarray from, size_t from_offset, size_t size) {
  copy_and_wait(describe_copy(in_array(to, to_offset), in_array(from, from_offset), size));
}

void cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size) {
  copy_and_wait(describe_peer_copy(to, to_context, from, from_context, size));
}

void cuMemcpy2D_v2(const CUDA_MEMCPY2D* copy) { copy_and_wait(describe_copy(copy)); }
void cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D* copy) { copy_and_wait(describe_copy(copy)); }
void cuMemcpy3D_v2(const CUDA_MEMCPY3D* copy) { copy_and_wait(required(copy)); }
void cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER* copy) { copy_and_wait(describe_copy(copy)); }

void cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  copy_in_stream(describe_copy(anywhere(to), anywhere(from), size), stream);
  report("copy-on", reinterpret_cast<intptr_t>(stream));
}

void cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  copy_in_stream(describe_copy(in_device(to), in_host(from), size), stream);
}

void cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  copy_in_stream(describe_copy(in_host(to), in_device(from), size), stream);
}

void cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  copy_in_stream(describe_copy(in_device(to), in_device(from), size), stream);
}

void cuMemcpyHtoAAsync_v2(CUarray to, size_t offset, const void* from, size_t size, CUstream stream) {
  copy_in_stream(describe_copy(in_array(to, offset), in_host(from), size), stream);
}

void cuMemcpyAtoHAsync_v2(void* to, CUarray from, size_t offset, size_t size, CUstream stream) {
  copy_in_stream(describe_copy(in_host(to), in_array(from, offset), size), stream);
}

void cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                       CUstream stream) {
  copy_in_stream(describe_peer_copy(to, to_context, from, from_context, size), stream);
}

void cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* copy, CUstream stream) { copy_in_stream(describe_copy(copy), stream); }
void cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D* copy, CUstream stream) { copy_in_stream(required(copy), stream); }

void cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* copy, CUstream stream) {
  copy_in_stream(describe_copy(copy), stream);
}

void cuMemcpyBatchAsync_v2(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                           CUmemcpyAttributes* attributes, size_t* first_indices, size_t attribute_count,
                           CUstream stream) {
  require(to && from && sizes && attributes && first_indices && attribute_count > 0 && first_indices[0] == 0);
  std::vector<BatchedCopy> batch;
  size_t current = 0;
  for (size_t i = 0; i < count; ++i) {
    if (i > 0 && current + 1 < attribute_count && first_indices[current + 1] == i) ++current;
    batch.emplace_back(describe_copy(anywhere(to[i]), anywhere(from[i]), sizes[i]), attributes[current].srcAccessOrder);
  }
  require(current + 1 == attribute_count);
  copy_batch(batch, stream);
}

void cuMemcpy3DBatchAsync_v2(size_t count, CUDA_MEMCPY3D_BATCH_OP* copies, unsigned long long flags, CUstream stream) {
  require(copies && flags == 0);
  std::vector<BatchedCopy> batch;
  for (const auto& [from, to, extent, order, hints] : std::span(copies, count)) {
    const size_t element = std::max({element_size_of(from), element_size_of(to), size_t{1}});
    require(!element_size_of(from) || !element_size_of(to) || element_size_of(from) == element_size_of(to));
    batch.emplace_back(describe_copy(end_of_operand(to, extent, element), end_of_operand(from, extent, element),
                                     extent.width * element, extent.height, extent.depth),
                       order);
  }
  copy_batch(batch, stream);
}

// The CUDA 12 forms may blame no copy in particular, which SIZE_MAX says.
void cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count, CUmemcpyAttributes* attributes,
                        size_t* first_indices, size_t attribute_count, size_t* failed_index, CUstream stream) {
  set_optional(failed_index, SIZE_MAX);
  test_driver::cuMemcpyBatchAsync_v2(to, from, sizes, count, attributes, first_indices, attribute_count, stream);
}

void cuMemcpy3DBatchAsync(size_t count, CUDA_MEMCPY3D_BATCH_OP* copies, size_t* failed_index, unsigned long long flags,
                          CUstream stream) {
  set_optional(failed_index, SIZE_MAX);
  test_driver::cuMemcpy3DBatchAsync_v2(count, copies, flags, stream);
}

}  // namespace calrun::test_driver
