// Telling images apart, and fatbins.
// Like the genuine driver, it trusts the sizes in an image that has the right magic number.

#include <elf.h>
#include <lz4.h>
#include <zstd.h>

#include <array>

#include "tests/cuda/driver/code.h"

namespace calrun::test_driver {
namespace {

constexpr uint32_t kWrapperMagic = 0x466243b1;
constexpr uint32_t kFatbinMagic = 0xba55ed50;

struct FatbinWrapper {
  uint32_t magic;
  uint32_t version;
  const char* fatbin;
};

struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t entries_size;
};

struct FatbinEntry {
  static constexpr uint16_t kPtx = 1;
  static constexpr uint16_t kCubin = 2;
  static constexpr uint64_t kLz4 = 0x2000;
  static constexpr uint64_t kZstd = 0x8000;

  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t padded_size;
  uint32_t compressed_size;
  std::array<uint32_t, 2> unused;
  uint32_t architecture;
  uint64_t name;
  uint64_t flags;
  uint64_t reserved;
  uint64_t expanded_size;
};

std::string payload_of(const char* start) {
  const auto entry = read_as<FatbinEntry>(start);
  const char* data = start + entry.header_size;
  if (!(entry.flags & (FatbinEntry::kLz4 | FatbinEntry::kZstd))) return {data, entry.padded_size};
  std::string expanded(entry.expanded_size, '\0');
  const size_t size = entry.flags & FatbinEntry::kZstd
                          ? ZSTD_decompress(expanded.data(), expanded.size(), data, entry.compressed_size)
                          : LZ4_decompress_safe(data, expanded.data(), entry.compressed_size, expanded.size());
  require(size == expanded.size(), CUDA_ERROR_INVALID_IMAGE);
  return expanded;
}

Code read_fatbin(const char* image, Jit& jit) {
  if (read_as<uint32_t>(image) == kWrapperMagic) image = read_as<FatbinWrapper>(image).fatbin;
  require(image && read_as<uint32_t>(image) == kFatbinMagic, CUDA_ERROR_INVALID_IMAGE);
  const auto header = read_as<FatbinHeader>(image);
  const char* cubin = nullptr;
  const char* ptx = nullptr;
  for (size_t offset = 0; offset < header.entries_size;) {
    const char* start = image + header.header_size + offset;
    const auto entry = read_as<FatbinEntry>(start);
    offset += entry.header_size + entry.padded_size;
    require(entry.header_size >= sizeof(entry) && offset <= header.entries_size, CUDA_ERROR_INVALID_IMAGE);
    if (entry.kind == FatbinEntry::kCubin && can_run(entry.architecture, ImageKind::kCubin)) cubin = start;
    if (entry.kind == FatbinEntry::kPtx && can_run(entry.architecture, ImageKind::kPtx)) ptx = start;
  }
  if (cubin && setting("CUDA_FORCE_PTX_JIT") != "1") return read_cubin(payload_of(cubin).c_str());
  require(ptx, CUDA_ERROR_NO_BINARY_FOR_GPU);
  return read_ptx(payload_of(ptx), jit);
}

}  // namespace

// Kernels that were built for a GPU at hand are accepted too, so that one build serves both.
bool can_run(int architecture, ImageKind kind) {
  if (architecture == kArchitecture || architecture == TEST_KERNEL_ARCHITECTURE) return true;
  return kind == ImageKind::kPtx && architecture < kArchitecture;
}

ImageKind kind_of_image(const void* image) {
  require(image);
  uint32_t magic = 0;
  memcpy(&magic, image, strnlen(static_cast<const char*>(image), sizeof(magic)));
  if (magic == kWrapperMagic || magic == kFatbinMagic) return ImageKind::kFatbin;
  return memcmp(&magic, ELFMAG, SELFMAG) == 0 ? ImageKind::kCubin : ImageKind::kPtx;
}

Code read_image(const void* image, Jit& jit) {
  const ImageKind kind = kind_of_image(image);
  const auto* bytes = static_cast<const char*>(image);
  if (kind == ImageKind::kFatbin) return read_fatbin(bytes, jit);
  if (kind == ImageKind::kCubin) return read_cubin(bytes);
  require(strstr(bytes, ".version"), CUDA_ERROR_INVALID_IMAGE);
  return read_ptx(bytes, jit);
}

std::string read_file(const char* path) {
  require(path);
  FILE* file = fopen(path, "rbe");
  require(file, CUDA_ERROR_FILE_NOT_FOUND);
  std::string content;
  std::array<char, 4096> chunk{};
  while (const size_t size = fread(chunk.data(), 1, chunk.size(), file)) content.append(chunk.data(), size);
  fclose(file);
  return content;
}

}  // namespace calrun::test_driver
