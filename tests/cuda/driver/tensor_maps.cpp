// No test kernel reads a tensor map. Its first word is the address, and the others are a digest of the rest of the
// arguments, so that equal arguments give equal maps.

#include <array>

#include "tests/cuda/driver/memory.h"

namespace calrun::test_driver {
namespace {

// What the two kinds of map have in common.
struct Tensor {
  CUtensorMapDataType type;
  cuuint32_t rank;
  const void* address;
  const cuuint64_t* sizes;
  const cuuint64_t* strides;
  const cuuint32_t* element_strides;
  CUtensorMapInterleave interleave;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion promotion;
  CUtensorMapFloatOOBfill fill;
};

// Checks it, and gives the size of an element.
size_t check_tensor(const Tensor& tensor) {
  // The packed types, and the swizzles beyond these, need a later architecture.
  constexpr std::array<size_t, 13> kElementSizes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  current_context();
  require(static_cast<size_t>(tensor.type) < kElementSizes.size() && tensor.rank >= 1 && tensor.rank <= 5);
  require_flags(tensor.swizzle, CU_TENSOR_MAP_SWIZZLE_128B);
  require_flags(tensor.promotion, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
  require_flags(tensor.fill, tensor.type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16 ? 1 : 0);
  require(static_cast<unsigned>(tensor.interleave) <= CU_TENSOR_MAP_INTERLEAVE_32B);
  require(tensor.interleave == CU_TENSOR_MAP_INTERLEAVE_NONE || tensor.rank >= 3);
  const bool wide = tensor.interleave == CU_TENSOR_MAP_INTERLEAVE_32B;
  require(!wide || tensor.swizzle == CU_TENSOR_MAP_SWIZZLE_32B);
  const size_t alignment = wide ? 32 : 16;
  require(tensor.address && address_of(tensor.address) % alignment == 0);
  require(tensor.sizes && tensor.element_strides && (tensor.strides || tensor.rank == 1));
  for (unsigned i = 0; i < tensor.rank; ++i) {
    require(tensor.sizes[i] > 0 && tensor.sizes[i] <= uint64_t{1} << 32);
    require(tensor.element_strides[i] > 0 && tensor.element_strides[i] <= 8);
    require(i == 0 || (tensor.strides[i - 1] % alignment == 0 && tensor.strides[i - 1] < uint64_t{1} << 40));
  }
  return kElementSizes[tensor.type];
}

void check_inner_size(const Tensor& tensor, size_t bytes) {
  if (tensor.interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) return;
  require(bytes % 16 == 0 && (tensor.swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || bytes <= size_t{16} << tensor.swizzle));
}

void encode_tensor(CUtensorMap* map, const Tensor& tensor, std::vector<uint64_t> values) {
  require(map && address_of(map) % 64 == 0);
  values.insert(values.end(),
                {tensor.type, tensor.rank, tensor.interleave, tensor.swizzle, tensor.promotion, tensor.fill});
  values.insert(values.end(), tensor.sizes, tensor.sizes + tensor.rank);
  values.insert(values.end(), tensor.strides, tensor.strides + tensor.rank - 1);
  values.insert(values.end(), tensor.element_strides, tensor.element_strides + tensor.rank);
  std::array<uint64_t, CU_TENSOR_MAP_NUM_QWORDS> words{address_of(tensor.address)};
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t& word = words[1 + i % (words.size() - 1)];
    word = word * 1'000'003 + values[i] + 1;
  }
  memcpy(static_cast<void*>(map), words.data(), sizeof(words));
}

}  // namespace

void cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                            const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                            const cuuint32_t* element_strides, CUtensorMapInterleave interleave,
                            CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                            CUtensorMapFloatOOBfill fill) {
  const Tensor tensor{type, rank, address, sizes, strides, element_strides, interleave, swizzle, promotion, fill};
  check_inner_size(tensor, check_tensor(tensor) * required(box));
  for (const cuuint32_t size : std::span(box, rank)) require(size > 0 && size <= 256);
  encode_tensor(map, tensor, {box, box + rank});
}

void cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                             const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower_corner,
                             const int* upper_corner, cuuint32_t channels, cuuint32_t pixels,
                             const cuuint32_t* element_strides, CUtensorMapInterleave interleave,
                             CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                             CUtensorMapFloatOOBfill fill) {
  const Tensor tensor{type, rank, address, sizes, strides, element_strides, interleave, swizzle, promotion, fill};
  check_inner_size(tensor, check_tensor(tensor) * channels);
  require(rank >= 3 && lower_corner && upper_corner && channels > 0 && channels <= 256 && pixels > 0 && pixels <= 1024);
  std::vector<uint64_t> values = {channels, pixels};
  const int limit = 1 << (16 / (rank - 2) - 1);
  for (const int* corner : {lower_corner, upper_corner}) {
    for (const int offset : std::span(corner, rank - 2)) {
      require(offset >= -limit && offset < limit);
      values.push_back(offset);
    }
  }
  encode_tensor(map, tensor, values);
}

void cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  current_context();
  require(map && address_of(map) % 64 == 0 && address && address_of(address) % 16 == 0);
  memcpy(static_cast<void*>(map), &address, sizeof(address));
}

}  // namespace calrun::test_driver
