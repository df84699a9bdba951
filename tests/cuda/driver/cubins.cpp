// Reads and writes the declarations in a cubin. Like the genuine driver, it trusts the sizes in one.

#include <elf.h>

#include "tests/cuda/driver/code.h"

namespace calrun::test_driver {
namespace {

constexpr unsigned char kKernelSymbol = 0x10;
constexpr unsigned char kManagedSymbol = 0x04;
constexpr unsigned char kCudaObjectSymbol = 13;
// From this version of the ABI on, the architecture is in the second byte of the flags.
constexpr unsigned char kCudaAbiVersion = 8;
// A kernel's name follows.
constexpr std::string_view kKernelInfoSection = ".nv.info.";
constexpr std::string_view kInitialisedSection = ".nv.global.init";
constexpr std::string_view kZeroedSection = ".nv.global";

// An .nv.info section is a run of these.
struct InfoRecord {
  // Only in this format is the value a size, of the bytes that follow.
  static constexpr uint8_t kSizedFormat = 4;
  static constexpr uint8_t kParameter = 0x17;
  // For kernels with more than 4 KiB of parameters.
  static constexpr uint8_t kLargeParameter = 0x45;

  uint8_t format;
  uint8_t attribute;
  uint16_t value;
};

struct ParameterInfo {
  uint32_t unused;
  uint16_t ordinal;
  uint16_t offset;
  // kParameter has the size in the top 14 bits, and kLargeParameter in the bottom 16.
  uint32_t size_and_flags;
};

Parameters read_parameter_records(std::string_view section) {
  Parameters parameters;
  for (size_t offset = 0; offset + sizeof(InfoRecord) <= section.size();) {
    const auto record = read_as<InfoRecord>(section.data(), offset);
    offset += sizeof(record);
    if (record.format != InfoRecord::kSizedFormat) continue;
    const bool large = record.attribute == InfoRecord::kLargeParameter;
    if (large || record.attribute == InfoRecord::kParameter) {
      const auto info = read_as<ParameterInfo>(section.data(), offset);
      if (info.ordinal >= parameters.size()) parameters.resize(info.ordinal + 1);
      parameters[info.ordinal] = {info.offset, large ? info.size_and_flags & 0xffff : info.size_and_flags >> 18};
    }
    offset += record.value;
  }
  return parameters;
}

class CubinReader {
 public:
  explicit CubinReader(const char* image) : image_(image), header_(read_as<Elf64_Ehdr>(image)) {}

  Code read() {
    check_headers();
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      const Elf64_Shdr table = section(i);
      for (size_t offset = 0; table.sh_type == SHT_SYMTAB && offset < table.sh_size; offset += sizeof(Elf64_Sym)) {
        const auto symbol = read_as<Elf64_Sym>(image_, table.sh_offset + offset);
        add_symbol(text(table.sh_link, symbol.st_name), symbol);
      }
    }
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      if (!section_name(i).starts_with(kKernelInfoSection)) continue;
      const auto kernel = code_.kernels.find(section_name(i).substr(kKernelInfoSection.size()));
      if (kernel == code_.kernels.end()) continue;
      kernel->second = read_parameter_records({image_ + section(i).sh_offset, section(i).sh_size});
    }
    return code_;
  }

 private:
  Elf64_Shdr section(size_t i) const { return read_as<Elf64_Shdr>(image_, header_.e_shoff + i * sizeof(Elf64_Shdr)); }
  std::string text(size_t table, size_t offset) const { return image_ + section(table).sh_offset + offset; }
  std::string section_name(size_t i) const { return text(header_.e_shstrndx, section(i).sh_name); }

  void check_headers() const {
    require(header_.e_machine == EM_CUDA && header_.e_ident[EI_CLASS] == ELFCLASS64, CUDA_ERROR_INVALID_IMAGE);
    const unsigned architecture = header_.e_flags >> (header_.e_ident[EI_ABIVERSION] >= kCudaAbiVersion ? 8 : 0);
    require(can_run(static_cast<uint8_t>(architecture), ImageKind::kCubin), CUDA_ERROR_NO_BINARY_FOR_GPU);
    // The program headers may come last, and an image that was cut short before them is caught here.
    for (size_t i = 0; i < header_.e_phnum; ++i) {
      const auto type = read_as<Elf64_Phdr>(image_, header_.e_phoff + i * sizeof(Elf64_Phdr)).p_type;
      require(type != PT_NULL, CUDA_ERROR_INVALID_IMAGE);
    }
  }

  void add_symbol(const std::string& name, const Elf64_Sym& symbol) {
    const int type = ELF64_ST_TYPE(symbol.st_info);
    const bool defined = symbol.st_shndx != SHN_UNDEF;
    if (type == STT_OBJECT || type == kCudaObjectSymbol) {
      if (defined && symbol.st_shndx < header_.e_shnum) add_variable(name, symbol);
    } else if (type == STT_FUNC && defined && (symbol.st_other & kKernelSymbol)) {
      code_.kernels.try_emplace(name);
    } else if (type == STT_FUNC) {
      (defined ? code_.functions : code_.imports).insert(name);
    }
  }

  void add_variable(const std::string& name, const Elf64_Sym& symbol) {
    const std::string home = section_name(symbol.st_shndx);
    const bool initialised = home == kInitialisedSection || home.starts_with(".nv.constant");
    // The rest are in shared and local memory.
    if (!initialised && home != kZeroedSection) return;
    Variable& variable = code_.variables[name] = {symbol.st_size, (symbol.st_other & kManagedSymbol) != 0, {}};
    if (initialised) {
      variable.initial_value.assign(image_ + section(symbol.st_shndx).sh_offset + symbol.st_value, symbol.st_size);
    }
  }

  const char* image_;
  Elf64_Ehdr header_;
  Code code_;
};

template <typename T>
void append_bytes(std::string& image, const T& value) {
  image.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

std::string write_parameter_records(const Parameters& parameters) {
  std::string section;
  uint16_t ordinal = 0;
  for (const auto& [offset, size] : parameters) {
    append_bytes(section, InfoRecord{InfoRecord::kSizedFormat, InfoRecord::kLargeParameter, sizeof(ParameterInfo)});
    append_bytes(section, ParameterInfo{0, ordinal++, static_cast<uint16_t>(offset), static_cast<uint32_t>(size)});
  }
  return section;
}

class CubinWriter {
 public:
  std::string write(const Code& code) {
    for (const auto& [name, parameters] : code.kernels) {
      add_section(std::string(kKernelInfoSection) + name, SHT_LOPROC, write_parameter_records(parameters));
      add_symbol(name, STT_FUNC, kKernelSymbol, SHN_ABS);
    }
    for (const auto& [name, variable] : code.variables) add_variable(name, variable);
    for (const std::string& name : code.functions) add_symbol(name, STT_FUNC, 0, SHN_ABS);
    for (const std::string& name : code.imports) add_symbol(name, STT_FUNC, 0, SHN_UNDEF);
    const Elf64_Half symbols = add_section(".symtab", SHT_SYMTAB, symbols_);
    sections_[symbols].sh_entsize = sizeof(Elf64_Sym);
    sections_[symbols].sh_info = 1;
    sections_[symbols].sh_link = add_section(".strtab", SHT_STRTAB, names_);
    return finish(sections_[symbols].sh_link);
  }

 private:
  Elf64_Word add_name(std::string_view name) {
    const Elf64_Word offset = names_.size();
    names_.append(name).push_back('\0');
    return offset;
  }

  // The name goes in first, because the content may be the names themselves.
  Elf64_Half add_section(std::string_view name, Elf64_Word type, const std::string& content) {
    const Elf64_Word name_offset = add_name(name);
    sections_.push_back({name_offset, type, 0, 0, image_.size(), content.size(), 0, 0, 8, 0});
    image_ += content;
    image_.resize(round_up(image_.size(), 8));
    return sections_.size() - 1;
  }

  void add_symbol(const std::string& name, int type, unsigned char other, Elf64_Half section, size_t size = 0) {
    const auto info = static_cast<unsigned char>(ELF64_ST_INFO(STB_GLOBAL, type));
    append_bytes(symbols_, Elf64_Sym{add_name(name), info, other, section, 0, size});
  }

  void add_variable(const std::string& name, const Variable& variable) {
    std::string value = variable.initial_value;
    if (!value.empty()) value.resize(variable.size);
    const Elf64_Half section = value.empty() ? add_section(kZeroedSection, SHT_NOBITS, {})
                                             : add_section(kInitialisedSection, SHT_PROGBITS, value);
    add_symbol(name, STT_OBJECT, variable.managed ? kManagedSymbol : 0, section, variable.size);
  }

  std::string finish(Elf64_Half names_section) {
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
    header.e_shoff = image_.size();
    header.e_shentsize = sizeof(Elf64_Shdr);
    header.e_shnum = sections_.size();
    header.e_shstrndx = names_section;
    memcpy(image_.data(), &header, sizeof(header));
    for (const Elf64_Shdr& section : sections_) append_bytes(image_, section);
    return image_;
  }

  // Each starts with its null entry, and the image with room for its header.
  std::string image_ = std::string(sizeof(Elf64_Ehdr), '\0');
  std::string names_ = std::string(1, '\0');
  std::string symbols_ = std::string(sizeof(Elf64_Sym), '\0');
  std::vector<Elf64_Shdr> sections_ = std::vector<Elf64_Shdr>(1);
};

}  // namespace

Code read_cubin(const char* image) { return CubinReader(image).read(); }
std::string write_cubin(const Code& code) { return CubinWriter().write(code); }

}  // namespace calrun::test_driver
