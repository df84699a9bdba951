#include "shim/core/library_settings.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include <algorithm>
#include "protocol/base/descriptor.h"
#include "protocol/base/text.h"
#include "protocol/config/driver_lists.h"
#include "protocol/config/shims.h"
#include "shim/core/libraries.h"
#include "shim/core/loaded_objects.h"

namespace calrun::shim {
namespace {

using Paths = std::vector<std::string>;

struct Needs {
  Paths libraries;
  Paths directories;
};

template <class Entry>
std::vector<Entry> entries_in(const Descriptor& file, uint64_t offset, size_t count) {
  std::vector<Entry> entries(std::min<size_t>(count, 4096));
  const ssize_t size = pread(file.get(), entries.data(), entries.size() * sizeof(Entry), static_cast<off_t>(offset));
  entries.resize(static_cast<size_t>(std::max<ssize_t>(size, 0)) / sizeof(Entry));
  return entries;
}

// Without loading it, which would start a driver in this process.
Needs needs_of(const std::string& library) {
  const Descriptor file(open(library.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const auto header = entries_in<ElfW(Ehdr)>(file, 0, 1);
  if (header.empty()) return {};
  const auto segments = entries_in<ElfW(Phdr)>(file, header[0].e_phoff, header[0].e_phnum);
  const auto dynamic = std::ranges::find(segments, ElfW(Word){PT_DYNAMIC}, &ElfW(Phdr)::p_type);
  if (dynamic == segments.end()) return {};
  const auto entries = entries_in<ElfW(Dyn)>(file, dynamic->p_offset, dynamic->p_filesz / sizeof(ElfW(Dyn)));
  uint64_t strings = 0;
  for (const auto& entry : entries) {
    for (const auto& segment : segments) {
      if (entry.d_tag == DT_STRTAB && segment.p_type == PT_LOAD &&
          entry.d_un.d_ptr - segment.p_vaddr < segment.p_filesz)
        strings = entry.d_un.d_ptr - segment.p_vaddr + segment.p_offset;
    }
  }
  Needs needs;
  for (const auto& entry : entries) {
    if (entry.d_tag != DT_NEEDED && entry.d_tag != DT_RPATH && entry.d_tag != DT_RUNPATH) continue;
    const auto letters = entries_in<char>(file, strings + entry.d_un.d_val, SIZE_MAX);
    for (std::string word : split({letters.begin(), std::ranges::find(letters, '\0')}, ":")) {
      if (word.starts_with("$ORIGIN")) word.replace(0, word.find('/'), library.substr(0, library.rfind('/')));
      (entry.d_tag == DT_NEEDED ? needs.libraries : needs.directories).push_back(word);
    }
  }
  return needs;
}

// Those of `directories` that supply one of these libraries, or anything that it needs.
Paths suppliers_of(const Paths& libraries, Paths directories) {
  std::set<std::string> seen;
  std::set<std::string> suppliers;
  for (std::vector<Needs> left = {{libraries, {}}}; !left.empty();) {
    Needs next = std::move(left.back());
    left.pop_back();
    next.directories.insert(next.directories.begin(), directories.begin(), directories.end());
    for (const std::string& name : next.libraries) {
      if (!seen.insert(name).second) continue;
      const auto path_in = [&](const std::string& directory) { return text("{}/{}", directory, name); };
      const auto has_it = [&](const std::string& directory) { return access(path_in(directory).c_str(), F_OK) == 0; };
      if (name.find('/') != std::string::npos) {
        left.push_back(needs_of(name));
      } else if (const auto found = std::ranges::find_if(next.directories, has_it); found != next.directories.end()) {
        suppliers.insert(*found);
        left.push_back(needs_of(path_in(*found)));
      } else if (const Paths cached = cached_paths_of(name); !cached.empty()) {
        left.push_back(needs_of(cached.front()));
      }
    }
  }
  std::erase_if(directories, [&](const std::string& directory) { return !suppliers.contains(directory); });
  return directories;
}

// Empty if the process has none yet. A wheel's copy has a name of its own.
std::string loader_in_use(const ApiDescriptor& api) {
  const std::string stem(library_stem(api.library));
  for (const LoadedObject& object : api.loader.variables.empty() ? std::vector<LoadedObject>() : loaded_objects()) {
    if (object.name().starts_with(stem + ".") || object.name().starts_with(stem + "-")) return object.path;
  }
  return {};
}

bool is_systems_loader(const ApiDescriptor& api, const std::string& path) {
  if (path.empty() || (is_among_systems(path) && path.find("-packages/") == std::string::npos)) return true;
  const Paths cached = cached_paths_of(api.library);
  std::error_code missing;
  return !cached.empty() && std::filesystem::equivalent(path, cached.front(), missing);
}

}  // namespace

Environment library_settings(const ApiDescriptor& api, const Settings& settings, const Environment& environment) {
  // The self-test is told which loader it is for.
  const bool is_given = environment.contains(kLoaderVariable);
  const std::string loader = is_given ? std::string(value_of(environment, kLoaderVariable)) : loader_in_use(api);
  Paths directories;
  std::error_code missing;
  for (const std::string& listed :
       own_directories_of(loader.empty() ? nullptr : open_library(loader, RTLD_LAZY | RTLD_NOLOAD))) {
    const std::string directory = std::filesystem::canonical(listed, missing);
    if (!missing && std::ranges::count(directories, directory) == 0) directories.push_back(directory);
  }

  Environment chosen;
  if (!is_systems_loader(api, loader)) {
    // There is no telling where it keeps its list of drivers, so every directory may count.
    chosen[kLoaderVariable] = std::filesystem::canonical(loader, missing);
    for (const char* name : api.loader.variables_of_copies) {
      if (environment.contains(name)) chosen[name] = environment.at(name);
    }
  } else if (!directories.empty()) {
    Paths libraries = drivers_in(with_own_drivers(environment, api, settings), api, settings);
    libraries.insert(libraries.end(), api.companions.begin(), api.companions.end());
    libraries.emplace_back(api.library);
    directories = suppliers_of(libraries, directories);
  }
  if (!directories.empty()) chosen["LD_LIBRARY_PATH"] = join(directories, ":");
  return chosen;
}

}  // namespace calrun::shim
