#include "daemon/cuda/code_traits.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>

#include "protocol/cuda/image.h"

namespace calrun::worker::cuda {
namespace {

constexpr CodeTraits kAnything{true, true};

// As nvcc 13 writes it.
struct FatbinEntry {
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
  uint64_t plain_size;
};

CodeTraits traits_of_plain(Bytes code) {
  if (code.empty()) return {};
  const auto names = [&](std::string_view function) {
    return memmem(code.data(), code.size(), function.data(), function.size()) != nullptr;
  };
  return {names("vprintf"), names("__assertfail")};
}

CodeTraits traits_of_entry(const FatbinEntry& entry, Bytes payload) {
  if (entry.compressed_size == 0) return traits_of_plain(payload);
  if (entry.compressed_size > payload.size() || entry.plain_size > LZ4_MAX_INPUT_SIZE) return kAnything;
  std::vector<std::byte> plain(entry.plain_size);
  size_t size = 0;
  if ((entry.flags & FatbinEntry::kZstd) != 0) {
    size = ZSTD_decompress(plain.data(), plain.size(), payload.data(), entry.compressed_size);
  } else if ((entry.flags & FatbinEntry::kLz4) != 0) {
    size = LZ4_decompress_safe(reinterpret_cast<const char*>(payload.data()), reinterpret_cast<char*>(plain.data()),
                               static_cast<int>(entry.compressed_size), static_cast<int>(plain.size()));
  }
  return size == plain.size() ? traits_of_plain(plain) : kAnything;
}

}  // namespace

CodeTraits traits_of(Bytes image_untrusted, const std::set<int>& architectures) {
  calrun::cuda::FatbinHeader header{};
  if (image_untrusted.size() >= sizeof header) std::memcpy(&header, image_untrusted.data(), sizeof header);
  if (header.magic != calrun::cuda::kFatbinMagic) return traits_of_plain(image_untrusted);

  std::vector<std::pair<FatbinEntry, Bytes>> entries;
  Bytes rest = image_untrusted.subspan(std::min<size_t>(header.header_size, image_untrusted.size()));
  for (rest = rest.first(std::min(rest.size(), header.entries_size)); !rest.empty();) {
    FatbinEntry entry{};
    std::memcpy(&entry, rest.data(), std::min(sizeof entry, rest.size()));
    if (entry.header_size < sizeof entry || entry.header_size > rest.size() ||
        entry.padded_size > rest.size() - entry.header_size) {
      return kAnything;
    }
    entries.emplace_back(entry, rest.subspan(entry.header_size, entry.padded_size));
    rest = rest.subspan(entry.header_size + entry.padded_size);
  }

  CodeTraits traits;
  std::set<int> without_cubin = architectures;
  for (const auto& [entry, payload] : entries) {
    const auto major = static_cast<int>(entry.architecture / 10);
    if (entry.kind != FatbinEntry::kCubin || !architectures.contains(major)) continue;
    traits.include(traits_of_entry(entry, payload));
    without_cubin.erase(major);
  }
  for (const auto& [entry, payload] : entries) {
    if (entry.kind != FatbinEntry::kCubin && !without_cubin.empty()) traits.include(traits_of_entry(entry, payload));
  }
  return traits;
}

}  // namespace calrun::worker::cuda
