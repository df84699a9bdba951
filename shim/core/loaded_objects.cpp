#include "shim/core/loaded_objects.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <functional>

namespace calrun::shim {
namespace {

using Visit = std::function<void(const dl_phdr_info&)>;

// No object is unloaded meanwhile.
void for_each_object(Visit visit) {
  const auto each = [](dl_phdr_info* object, size_t /*size*/, void* function) {
    (*static_cast<Visit*>(function))(*object);
    return 0;
  };
  dl_iterate_phdr(each, &visit);
}

std::span<const ElfW(Phdr)> segments_of(const dl_phdr_info& object) { return {object.dlpi_phdr, object.dlpi_phnum}; }

// Older linkers put constants in one segment with the code.
bool has_constants(const ElfW(Phdr) & segment) {
  return segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R;
}

class DynamicSection {
 public:
  explicit DynamicSection(const dl_phdr_info& object) : base_(object.dlpi_addr) {
    for (const auto& segment : segments_of(object)) {
      if (segment.p_type != PT_DYNAMIC) continue;
      const auto* first = reinterpret_cast<const ElfW(Dyn)*>(base_ + segment.p_vaddr);
      const auto* last = first;
      while (last->d_tag != DT_NULL) ++last;
      entries = {first, last};
    }
  }

  size_t value(int tag) const {
    const auto found =
        std::find_if(entries.begin(), entries.end(), [&](const auto& each) { return each.d_tag == tag; });
    return found != entries.end() ? found->d_un.d_val : 0;
  }
  // glibc relocates these in place, unless the section is read-only.
  template <class Element>
  const Element* table(int tag) const {
    const size_t address = value(tag);
    return address == 0 ? nullptr : reinterpret_cast<const Element*>(address < base_ ? base_ + address : address);
  }

  std::span<const ElfW(Dyn)> entries;

 private:
  ElfW(Addr) base_;
};

}  // namespace

std::vector<LoadedObject> loaded_objects() {
  std::vector<LoadedObject> objects;
  for_each_object([&](const dl_phdr_info& found) {
    LoadedObject object{found.dlpi_name, objects.empty(), found.dlpi_addr, 0, {}};
    for (const auto& segment : segments_of(found))
      object.constant_bytes += has_constants(segment) ? segment.p_filesz : 0;
    const DynamicSection dynamic(found);
    for (const auto& entry : dynamic.entries) {
      if (entry.d_tag == DT_NEEDED) object.needed.emplace_back(dynamic.table<char>(DT_STRTAB) + entry.d_un.d_val);
    }
    objects.push_back(std::move(object));
  });
  std::error_code unreadable;
  objects.front().path = std::filesystem::read_symlink("/proc/self/exe", unreadable);
  return objects;
}

bool LoadedObject::needs(std::string_view stem) const {
  return std::any_of(needed.begin(), needed.end(), [&](const std::string& each) { return each.starts_with(stem); });
}

// The symbol table does not say how long it is, but each import has a relocation.
std::vector<std::string> LoadedObject::imports() const {
  std::vector<std::string> names;
  for_each_object([&](const dl_phdr_info& found) {
    if (found.dlpi_addr != base) return;
    const DynamicSection dynamic(found);
    const auto* symbols = dynamic.table<ElfW(Sym)>(DT_SYMTAB);
    const auto* strings = dynamic.table<char>(DT_STRTAB);
    for (const auto& [start, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
      for (const auto& each : std::span(dynamic.table<ElfW(Rela)>(start), dynamic.value(size) / sizeof(ElfW(Rela)))) {
        const auto& symbol = symbols[ELF64_R_SYM(each.r_info)];
        if (symbol.st_shndx == SHN_UNDEF && symbol.st_name != 0) names.emplace_back(strings + symbol.st_name);
      }
    }
  });
  return names;
}

const char* find_among_constants(const LoadedObject& object, std::span<const char* const> words) {
  const char* found = nullptr;
  for_each_object([&](const dl_phdr_info& each) {
    if (each.dlpi_addr != object.base) return;
    for (const auto& segment : segments_of(each)) {
      const auto* start = reinterpret_cast<const void*>(each.dlpi_addr + segment.p_vaddr);
      for (const char* word : words) {
        if (found == nullptr && has_constants(segment) &&
            memmem(start, segment.p_filesz, word, strlen(word)) != nullptr)
          found = word;
      }
    }
  });
  return found;
}

}  // namespace calrun::shim
