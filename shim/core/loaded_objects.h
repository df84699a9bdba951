#pragma once

// The program and its libraries, as the dynamic linker has mapped them.

#include <link.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace calrun::shim {

// A copy of what is needed of one, because another thread may unload it.
struct LoadedObject {
  std::string name() const { return path.substr(path.rfind('/') + 1); }
  // Whether it is linked to a library whose name starts so.
  bool needs(std::string_view stem) const;
  // The names that it takes from other objects.
  std::vector<std::string> imports() const;

  std::string path;
  bool is_program;
  ElfW(Addr) base;
  size_t constant_bytes;
  std::vector<std::string> needed;
};

std::vector<LoadedObject> loaded_objects();

// The first of `words` that stands among the object's constants, or null.
const char* find_among_constants(const LoadedObject& object, std::span<const char* const> words);

}  // namespace calrun::shim
