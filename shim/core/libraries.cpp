#include "shim/core/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>

#include "protocol/base/files.h"
#include "protocol/base/text.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/wire.h"

namespace calrun::shim {
namespace {

thread_local int libraries_opening = 0;

// glibc's handles are its link maps.
void* object_at(const void* address) {
  Dl_info unused{};
  void* map = nullptr;
  return address != nullptr && dladdr1(address, &unused, &map, RTLD_DL_LINKMAP) != 0 ? map : dlopen(nullptr, RTLD_LAZY);
}

// The rpaths, LD_LIBRARY_PATH, and then the system's own.
std::vector<std::string> directories_for(void* object) {
  Dl_serinfo size{};
  if (dlinfo(object, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> room(size.dls_size / sizeof size + 1, size);
  if (dlinfo(object, RTLD_DI_SERINFO, room.data()) != 0) return {};
  std::vector<std::string> directories;
  for (const Dl_serpath& each : std::span(&room.front().dls_serpath[0], size.dls_cnt))
    directories.emplace_back(each.dls_name);
  return directories;
}

// Takes the system's own directories off the end of the list, which does not mark them, and returns them.
std::vector<std::string> split_off_systems(std::vector<std::string>& directories) {
  const std::vector<std::string> listed = split(value_of(current_environment(), "LD_LIBRARY_PATH"), ":;");
  const auto is_systems = [&](const std::string& directory) {
    return is_among_systems(directory) && std::find(listed.begin(), listed.end(), directory) == listed.end();
  };
  const auto first = std::find_if_not(directories.rbegin(), directories.rend(), is_systems).base();
  std::vector<std::string> systems(first, directories.end());
  directories.erase(first, directories.end());
  return systems;
}

// In the order in which the dynamic linker tries them.
std::vector<std::string> paths_for(const std::string& name, const void* caller) {
  if (name.find('/') != std::string::npos) return {name};
  std::vector<std::string> paths = directories_for(object_at(caller));
  const std::vector<std::string> systems = split_off_systems(paths);
  for (std::string& path : paths) path += "/" + name;
  std::ranges::copy(cached_paths_of(name), std::back_inserter(paths));
  for (const std::string& directory : systems) paths.push_back(text("{}/{}", directory, name));
  return paths;
}

bool is_calruns(const std::string& directory) { return (directory + "/").find("/lib/calrun/") != std::string::npos; }

bool is_foreign(const std::string& path) {
  const std::string name = real_name_of(path);
  return !name.empty() && !name.starts_with("libcalrun_") && !is_calruns(path);
}

}  // namespace

// glibc has no call that asks it.
std::vector<std::string> cached_paths_of(const std::string& name) {
  struct Entry {
    uint32_t flags, name, path, unused;
    uint64_t capabilities;
  };
  constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
  constexpr size_t kHeaderBytes = 48;
  const std::string file = read_file("/etc/ld.so.cache").value_or("");
  const std::string_view cache = std::string_view(file).substr(std::min(file.find(kMagic), file.size()));
  std::vector<std::string> paths;
  uint32_t count = 0;
  if (cache.size() >= kHeaderBytes) std::memcpy(&count, &cache[kMagic.size()], sizeof count);
  for (size_t index = 0; index < count && kHeaderBytes + (index + 1) * sizeof(Entry) <= cache.size(); ++index) {
    Entry entry{};
    std::memcpy(&entry, &cache[kHeaderBytes + index * sizeof entry], sizeof entry);
    if (std::max(entry.name, entry.path) < cache.size() && name == &cache[entry.name])
      paths.emplace_back(&cache[entry.path]);
  }
  return paths;
}

std::vector<std::string> own_directories_of(void* library) {
  std::vector<std::string> directories =
      directories_for(library != nullptr ? library : object_at(reinterpret_cast<const void*>(&own_file)));
  split_off_systems(directories);
  std::erase_if(directories, is_calruns);
  return directories;
}

void* open_library(const std::string& path, int flags) {
  ++libraries_opening;
  void* library = dlopen(path.c_str(), flags);
  --libraries_opening;
  return library;
}

bool is_opening_library() { return libraries_opening != 0; }

std::string search(const std::string& name) {
  const std::vector<std::string> paths = paths_for(name, nullptr);
  const auto found = std::find_if(paths.begin(), paths.end(), is_foreign);
  return found != paths.end() ? *found : "";
}

void* search_and_open(const std::string& name, const void* caller, int flags) {
  for (const std::string& path : paths_for(name, caller)) {
    if (void* library = is_foreign(path) ? open_library(path, flags) : nullptr) return library;
  }
  return nullptr;
}

std::string real_name_of(const std::string& path) {
  std::error_code missing;
  return std::filesystem::canonical(path, missing).filename();
}

std::string path_of(void* library) {
  link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  return std::filesystem::absolute(map->l_name);
}

std::string own_file(std::string_view name) {
  return std::filesystem::path(path_of(object_at(reinterpret_cast<const void*>(&own_file)))).replace_filename(name);
}

void* front_library(const ApiDescriptor& api) { return open_library(own_file(api.front), RTLD_LAZY); }

// A view needs $ORIGIN/front.so and $ORIGIN/vendor.so, and its origin is wherever it was opened.
void load_view(const char* view, void* front, void* vendor) {
  std::string directory = runtime_socket_path(current_environment(), "view") + ".XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) throw_errno("cannot make " + directory);
  const auto link = [&](const std::string& target, const char* name) {
    return symlink(target.c_str(), (directory + "/" + name).c_str()) == 0;
  };
  const bool is_linked =
      link(path_of(front), "front.so") && link(path_of(vendor), "vendor.so") && link(own_file(view), view);
  const std::string problem = !is_linked                                                   ? describe_errno()
                              : open_library(directory + "/" + view, RTLD_LAZY) == nullptr ? dlerror()
                                                                                           : "";
  std::error_code stays;
  std::filesystem::remove_all(directory, stays);
  if (!problem.empty()) throw Error(problem);
}

// A symbol whose value is zero is passed over. The front is linked so that no code shares its table's pages.
void hide_function(void* front, const char* name) {
  Dl_info unused{};
  ElfW(Sym)* symbol = nullptr;
  void* function = dlsym(front, name);
  if (function == nullptr || dladdr1(function, &unused, reinterpret_cast<void**>(&symbol), RTLD_DL_SYMENT) == 0 ||
      symbol == nullptr)
    return;
  const uintptr_t page_size = getpagesize();
  auto* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(&symbol->st_value) / page_size * page_size);
  if (mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return;
  symbol->st_value = 0;
  mprotect(page, page_size, PROT_READ);
}

}  // namespace calrun::shim
