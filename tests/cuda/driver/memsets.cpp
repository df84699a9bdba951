#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

void run_memset(const CUDA_MEMSET_NODE_PARAMS_v2& fill) {
  Window window;
  const size_t row_size = fill.width * fill.elementSize;
  for (size_t y = 0; y < fill.height; ++y) {
    for (size_t done = 0, piece = 0; done < row_size; done += piece) {
      const std::span<std::byte> target = window.from(fill.dst + y * fill.pitch + done, Access::kWrite);
      piece = std::min(row_size - done, target.size());
      memcpy(target.data(), &fill.value, fill.elementSize);
      for (size_t filled = fill.elementSize; filled < piece; filled *= 2) {
        memcpy(target.data() + filled, target.data(), std::min(filled, piece - filled));
      }
    }
  }
}

// Without a stream it is one of the synchronous calls, which wait only if the host can read the memory.
template <typename Element>
void set_memory(CUdeviceptr address, size_t pitch, Element value, size_t width, size_t height,
                std::optional<CUstream> handle = std::nullopt) {
  current_context();
  const auto stream = use_stream(handle.value_or(nullptr));
  if (!handle) forbid_capture_of(*stream);
  if (width == 0 || height == 0) return;
  const Mark end = stream->submit(
      memset_operation({address, pitch, value, sizeof(Element), width, height, nullptr}, *stream->owner));
  const auto region = region_at(address);
  if (!handle && (region->is_host() || region->kind == Region::Kind::kManaged)) stream->owner->wait_for({end});
}

}  // namespace

Operation memset_operation(const CUDA_MEMSET_NODE_PARAMS_v2& fill, Context& context) {
  require(fill.elementSize == 1 || fill.elementSize == 2 || fill.elementSize == 4);
  require(fill.width > 0 && fill.width <= SIZE_MAX / 4 && fill.height > 0 && fill.dst % fill.elementSize == 0);
  const size_t row_size = fill.width * fill.elementSize;
  require(fill.height == 1 || (fill.pitch >= row_size && fill.pitch % fill.elementSize == 0));
  const auto region = region_holding(fill.dst, (fill.height - 1) * fill.pitch + row_size);
  require(region->kind != Region::Kind::kMapped || !region->access.empty());
  Operation operation(CU_GRAPH_NODE_TYPE_MEMSET, &context);
  operation.parameters.memset = fill;
  operation.parameters.memset.ctx = context.handle();
  operation.run = [fill](Context&) { run_memset(fill); };
  return operation;
}

void cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t count) { set_memory(address, 0, value, count, 1); }

void cuMemsetD16_v2(CUdeviceptr address, unsigned short value, size_t count) {
  set_memory(address, 0, value, count, 1);
}

void cuMemsetD32_v2(CUdeviceptr address, unsigned value, size_t count) { set_memory(address, 0, value, count, 1); }

void cuMemsetD2D8_v2(CUdeviceptr address, size_t pitch, unsigned char value, size_t width, size_t height) {
  set_memory(address, pitch, value, width, height);
}

void cuMemsetD2D16_v2(CUdeviceptr address, size_t pitch, unsigned short value, size_t width, size_t height) {
  set_memory(address, pitch, value, width, height);
}

void cuMemsetD2D32_v2(CUdeviceptr address, size_t pitch, unsigned value, size_t width, size_t height) {
  set_memory(address, pitch, value, width, height);
}

void cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  set_memory(address, 0, value, count, 1, stream);
}

void cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count, CUstream stream) {
  set_memory(address, 0, value, count, 1, stream);
}

void cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  set_memory(address, 0, value, count, 1, stream);
}

void cuMemsetD2D8Async(CUdeviceptr address, size_t pitch, unsigned char value, size_t width, size_t height,
                       CUstream stream) {
  set_memory(address, pitch, value, width, height, stream);
}

void cuMemsetD2D16Async(CUdeviceptr address, size_t pitch, unsigned short value, size_t width, size_t height,
                        CUstream stream) {
  set_memory(address, pitch, value, width, height, stream);
}

void cuMemsetD2D32Async(CUdeviceptr address, size_t pitch, unsigned value, size_t width, size_t height,
                        CUstream stream) {
  set_memory(address, pitch, value, width, height, stream);
}

}  // namespace calrun::test_driver
