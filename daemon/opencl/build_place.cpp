#include "daemon/opencl/build_place.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "protocol/base/log.h"
#include "protocol/config/client_policy.h"
#include "protocol/ipc/endpoint.h"

namespace calrun::worker::opencl {
namespace {

namespace fs = std::filesystem;
using calrun::opencl::BuildFiles;

void enter(const std::string& path) {
  if (chdir(path.c_str()) != 0) log::debug("cannot build in '{}': {}", path, describe_errno());
}

// Makes each directory on the way, so that the compiler can go up from it again.
fs::path directory_below(const fs::path& root, const fs::path& path_untrusted) {
  fs::path reached = root;
  for (const fs::path& step : path_untrusted.relative_path()) {
    if (step != "..") {
      fs::create_directory(reached /= step);
    } else if (reached != root) {
      reached = reached.parent_path();
    }
    reached = (reached / "").lexically_normal().parent_path();
  }
  return reached;
}

}  // namespace

BuildPlace::BuildPlace(const BuildFiles& files, int32_t failure) : files_(files) {
  for (const BuildFiles::Place& place : files.places) {
    if (BuildFiles::identity_of(place.path) == place.identity) continue;
    throw Explained(failure, text("a build is refused: it includes files by macros or absolute names, and the service "
                                  "sees another {}; start a service beside this process, or {}",
                                  place.path, kOtherRoute));
  }
  if (!times_ && files.options_for_copy) make_copy();
  // Container sandboxes often forbid unshare. One build at a time then has the whole process's directory.
  static std::mutex process_directory;
  if (unshare(CLONE_FS) != 0) process_lock_ = std::unique_lock(process_directory);
  enter(is_copy() ? directory_below(root_, files.directory).string() : files.directory);
}

BuildPlace::~BuildPlace() {
  enter("/");
  std::error_code stays;
  if (is_copy()) fs::remove_all(root_, stays);
}

void BuildPlace::make_copy() {
  std::string root = runtime_socket_path(current_environment(), "build") + ".XXXXXX";
  if (mkdtemp(root.data()) == nullptr) throw_errno("cannot make " + root);
  root_ = fs::canonical(root);
  try {
    for (const auto& [path, contents] : files_.files) {
      if (!contents) continue;
      std::ofstream copy(directory_below(root_, fs::path(path).parent_path()) / fs::path(path).filename());
      if (!(copy << *contents << std::flush)) throw_errno("cannot copy " + path);
    }
  } catch (const std::exception&) {
    fs::remove_all(root_);
    throw;
  }
}

std::optional<std::vector<int64_t>> BuildPlace::times_of_change() const {
  std::vector<int64_t> times;
  for (const auto& [path, contents] : files_.files) {
    struct stat facts {};
    stat(path.c_str(), &facts);
    times.push_back(facts.st_ctim.tv_sec * 1'000'000'000 + facts.st_ctim.tv_nsec);
    if (BuildFiles::contents_of(path) != contents) return std::nullopt;
  }
  return times;
}

bool BuildPlace::is_unchanged() const { return is_copy() || (times_ && times_ == times_of_change()); }

}  // namespace calrun::worker::opencl
