#include "protocol/cuda/image.h"

#include <elf.h>

#include <algorithm>

namespace calrun::cuda {
namespace {

// Remembers the furthest byte that the image's headers speak of.
class Extent {
 public:
  Extent(const void* image, size_t limit) : image_(static_cast<const std::byte*>(image)), limit_(limit) {}

  void include(uint64_t offset, uint64_t size) {
    fits_ = fits_ && offset <= limit_ && size <= limit_ - offset;
    if (fits_) end_ = std::max(end_, offset + size);
  }
  // All zeros if it does not fit.
  template <class Header>
  Header read(uint64_t offset) {
    Header header{};
    include(offset, sizeof header);
    if (fits_) std::memcpy(&header, image_ + offset, sizeof header);
    return header;
  }
  std::optional<size_t> size() const { return fits_ ? std::optional(end_) : std::nullopt; }

 private:
  const std::byte* image_;
  size_t limit_;
  size_t end_ = 0;
  bool fits_ = true;
};

void include_elf(Extent& extent) {
  const auto file = extent.read<Elf64_Ehdr>(0);
  // With very many sections, the first one holds their count.
  const uint64_t sections =
      file.e_shnum == 0 && file.e_shoff != 0 ? extent.read<Elf64_Shdr>(file.e_shoff).sh_size : file.e_shnum;
  for (uint64_t i = 0; i < sections && extent.size(); ++i) {
    const auto section = extent.read<Elf64_Shdr>(file.e_shoff + i * sizeof(Elf64_Shdr));
    // Relocatable cubins have types of their own for variables that take no room in the file.
    const bool is_variables = section.sh_type >= SHT_LOPROC && (section.sh_flags & SHF_WRITE) != 0;
    const bool has_bytes = section.sh_type != SHT_NOBITS && section.sh_type != SHT_NULL;
    extent.include(section.sh_offset, has_bytes && !is_variables ? section.sh_size : 0);
  }
  for (uint64_t i = 0; i < file.e_phnum; ++i) {
    const auto segment = extent.read<Elf64_Phdr>(file.e_phoff + i * sizeof(Elf64_Phdr));
    extent.include(segment.p_offset, segment.p_filesz);
  }
}

}  // namespace

std::optional<size_t> image_size(const void* image, size_t limit) {
  const auto* letters = static_cast<const char*>(image);
  // Neither magic has a NUL, so short text is not read past its end.
  const bool has_magic = strnlen(letters, std::min<size_t>(limit, 4)) == 4;
  Extent extent(image, limit);
  if (has_magic && std::memcmp(image, &kFatbinMagic, 4) == 0) {
    const auto header = extent.read<FatbinHeader>(0);
    extent.include(header.header_size, header.entries_size);
  } else if (has_magic && std::memcmp(image, ELFMAG, SELFMAG) == 0) {
    include_elf(extent);
  } else {
    extent.include(limit == SIZE_MAX ? std::strlen(letters) : strnlen(letters, limit), 1);
  }
  return extent.size();
}

}  // namespace calrun::cuda
