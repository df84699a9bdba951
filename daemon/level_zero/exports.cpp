#include "daemon/level_zero/exports.h"
#include <algorithm>

namespace calrun::worker::level_zero {

Exports::~Exports() {
  std::vector<IpcHandle> handles;
  for (const auto& [what, parts] : files) {
    for (const File& file : parts) {
      all_.remove(file);
      if (!file.is_closed_by_driver) handles.push_back(file.handle);
    }
  }
  memory_ = nullptr;
  // After the driver has freed the memory. A descriptor that it has left open would keep it.
  reaper_.add([handles] {
    for (const IpcHandle& handle : handles) {
      if (handle.has_its_file()) close(handle.descriptor);
    }
  });
}

void ExportedFiles::add(const std::shared_ptr<Exports>& exports, const Exports::File& file) {
  const std::lock_guard lock(mutex_);
  files_.insert({{file.handle.identity, file.handle.rest}, {exports, file.copy.get()}});
}

void ExportedFiles::remove(const Exports::File& file) {
  const std::lock_guard lock(mutex_);
  const auto [first, end] = files_.equal_range({file.handle.identity, file.handle.rest});
  const auto found =
      std::find_if(first, end, [&](const auto& entry) { return entry.second.second == file.copy.get(); });
  if (found != end) files_.erase(found);
}

ExportedFiles::Found ExportedFiles::find(const IpcHandle& handle_untrusted) {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find({handle_untrusted.identity, handle_untrusted.rest});
  return found != files_.end() ? Found{found->second.first.lock(), found->second.second} : Found();
}

}  // namespace calrun::worker::level_zero
