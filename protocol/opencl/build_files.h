#pragma once

// What a build reads besides its source, as the client sees it. The worker may see other files by those paths.

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "protocol/ipc/wire.h"

namespace calrun::opencl {

struct BuildFiles {
  struct File {
    std::string path;
    // Nothing for a place where a compiler could look, and would find no file.
    std::optional<std::string> contents;
  };
  // A directory or file from which the build may take more than `files` has.
  struct Place {
    std::string path;
    std::pair<uint64_t, uint64_t> identity;
  };

  // Nothing unless it is a regular file that can be read.
  static std::optional<std::string> contents_of(const std::string& path);
  static std::pair<uint64_t, uint64_t> identity_of(const std::string& path);

  void encode(Writer& out) const;
  static BuildFiles decode(Reader& in);

  // All paths are absolute.
  std::string directory;
  std::vector<File> files;
  std::vector<Place> places;
  // Set if a copy of `files` under another root will do: the options for that.
  std::optional<std::string> options_for_copy;
  // Whether source, options and `files` decide the result.
  bool is_repeatable = false;
  bool may_have_variables = false;
  bool may_take_long = false;
};

}  // namespace calrun::opencl
