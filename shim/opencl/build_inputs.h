#pragma once

#include "protocol/opencl/build_files.h"
#include "shim/opencl/sources.h"

namespace calrun::shim::opencl {

// All that a build would read in this process, and what that shows.
struct BuildInputs {
  // The first source is the program's, and any others are headers. There is none for a binary or a link.
  BuildInputs(std::vector<SourceText> sources, std::string_view options);

  calrun::opencl::BuildFiles files;
  Printing printing;
};

}  // namespace calrun::shim::opencl
