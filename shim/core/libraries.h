#pragma once

// Opening a vendor's library from inside a program in which a front answers to its name.

#include <string>
#include <string_view>

#include <vector>
#include "protocol/config/api.h"
#include "protocol/ipc/commands.h"

namespace calrun::shim {

// "libcuda" for "libcuda.so.1".
inline std::string_view library_stem(std::string_view name) { return name.substr(0, name.find('.')); }

// As dlopen, and unseen by the fronts' hook. So is whatever the library opens while it is loaded.
void* open_library(const std::string& path, int flags);
// Whether this thread is inside that.
bool is_opening_library();
// Looks where dlopen would if the code at `caller`, or else the program, had called it, and passes over the fronts.
void* search_and_open(const std::string& name, const void* caller, int flags);
// The first file that that would try for the program. Empty if there is none.
std::string search(const std::string& name);
inline bool is_among_systems(std::string_view path) { return path.starts_with("/lib") || path.starts_with("/usr/lib"); }
// Where this library, or else one without an rpath, looks before ldconfig's cache. calrun's own are left out.
std::vector<std::string> own_directories_of(void* library);
// What that cache has.
std::vector<std::string> cached_paths_of(const std::string& name);
// The file's own name, past links. Empty if there is none.
std::string real_name_of(const std::string& path);
std::string path_of(void* library);

// A file beside the shim.
std::string own_file(std::string_view name);
// The API's front, which is loaded if need be. Null if it cannot be.
void* front_library(const ApiDescriptor& api);

// Makes `view`, one of our empty libraries, depend on these two, so that dlsym on it finds the front's functions and
// then all the rest that the vendor's library has. From then on, dlopen finds it by that name. Throws Error.
void load_view(const char* view, void* front, void* vendor);
// From now on neither dlsym nor the dynamic linker finds this function in the front.
void hide_function(void* front, const char* name);

}  // namespace calrun::shim
