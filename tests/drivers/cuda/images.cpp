// Fatbins and cubins. Like the genuine driver, it trusts the sizes in an image that has the right magic number.

#include <elf.h>
#include <lz4.h>
#include <zstd.h>

#include <array>

#include "tests/drivers/cuda/code.h"

namespace calrun::test_driver {
namespace {

constexpr uint32_t kWrapperMagic = 0x466243b1;
constexpr uint32_t kFatbinMagic = 0xba55ed50;
constexpr unsigned char kKernelSymbol = 0x10;
constexpr unsigned char kCudaObjectSymbol = 13;
// From this version of the ABI on, the architecture is in the second byte of the flags.
constexpr unsigned char kCudaAbiVersion = 8;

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

template <typename T>
T read_as(const void* image, size_t offset = 0) {
  T value;
  memcpy(&value, static_cast<const char*>(image) + offset, sizeof(value));
  return value;
}

Code read_cubin(const char* image) {
  const auto header = read_as<Elf64_Ehdr>(image);
  require(header.e_machine == EM_CUDA && header.e_ident[EI_CLASS] == ELFCLASS64, CUDA_ERROR_INVALID_IMAGE);
  const unsigned architecture = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= kCudaAbiVersion ? 8 : 0);
  require(can_run(static_cast<uint8_t>(architecture), ImageKind::kCubin), CUDA_ERROR_NO_BINARY_FOR_GPU);
  // The program headers may come last, and an image that was cut short before them is caught here.
  for (size_t i = 0; i < header.e_phnum; ++i) {
    const auto type = read_as<Elf64_Phdr>(image, header.e_phoff + i * sizeof(Elf64_Phdr)).p_type;
    require(type != PT_NULL, CUDA_ERROR_INVALID_IMAGE);
  }
  const auto section = [&](size_t i) { return read_as<Elf64_Shdr>(image, header.e_shoff + i * sizeof(Elf64_Shdr)); };
  Code code;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    for (size_t offset = 0; table.sh_type == SHT_SYMTAB && offset < table.sh_size; offset += sizeof(Elf64_Sym)) {
      const auto symbol = read_as<Elf64_Sym>(image, table.sh_offset + offset);
      const char* name = image + section(table.sh_link).sh_offset + symbol.st_name;
      const int type = ELF64_ST_TYPE(symbol.st_info);
      const bool defined = symbol.st_shndx != SHN_UNDEF;
      if (defined && (type == STT_OBJECT || type == kCudaObjectSymbol)) code.variables.insert(name);
      if (type != STT_FUNC) continue;
      (!defined ? code.imports : symbol.st_other & kKernelSymbol ? code.kernels : code.functions).insert(name);
    }
  }
  return code;
}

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

template <typename T>
void append_bytes(std::string& image, const T& value) {
  image.append(reinterpret_cast<const char*>(&value), sizeof(value));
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

std::string write_cubin(const Code& code) {
  constexpr Elf64_Half kNamesSection = 1;
  std::string names(1, '\0');
  std::string symbols(sizeof(Elf64_Sym), '\0');
  const auto add = [&](const std::set<std::string>& group, int type, unsigned char other, Elf64_Half section) {
    for (const std::string& name : group) {
      const auto info = static_cast<unsigned char>(ELF64_ST_INFO(STB_GLOBAL, type));
      append_bytes(symbols, Elf64_Sym{static_cast<Elf64_Word>(names.size()), info, other, section, 0, 0});
      names += name + '\0';
    }
  };
  add(code.kernels, STT_FUNC, kKernelSymbol, SHN_ABS);
  add(code.functions, STT_FUNC, 0, SHN_ABS);
  add(code.variables, STT_OBJECT, 0, SHN_ABS);
  add(code.imports, STT_FUNC, 0, SHN_UNDEF);
  names.resize(round_up(names.size(), 8));

  Elf64_Ehdr header{};
  memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = ELFCLASS64;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_ident[EI_VERSION] = header.e_version = EV_CURRENT;
  header.e_ident[EI_ABIVERSION] = kCudaAbiVersion;
  header.e_type = ET_EXEC;
  header.e_machine = EM_CUDA;
  header.e_flags = kArchitecture << 8;
  header.e_ehsize = sizeof(header);
  header.e_shoff = sizeof(header) + names.size() + symbols.size();
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = 3;
  header.e_shstrndx = kNamesSection;
  std::string image;
  append_bytes(image, header);
  image += names + symbols;
  append_bytes(image, Elf64_Shdr{});
  append_bytes(image, Elf64_Shdr{0, SHT_STRTAB, 0, 0, sizeof(header), names.size(), 0, 0, 1, 0});
  append_bytes(image, Elf64_Shdr{0, SHT_SYMTAB, 0, 0, sizeof(header) + names.size(), symbols.size(), kNamesSection, 1,
                                 8, sizeof(Elf64_Sym)});
  return image;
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
