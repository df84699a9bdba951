#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "daemon/worker/reaper.h"
#include "protocol/base/descriptor.h"
#include "protocol/level_zero/ipc_handle.h"

namespace calrun::worker::level_zero {

using calrun::level_zero::IpcHandle;
using calrun::level_zero::IpcKind;

class ExportedFiles;

// The IPC handles of one allocation or pool. It lasts as long as that does, and while a client has it open.
class Exports {
 public:
  struct File {
    // With the number of the driver's descriptor.
    IpcHandle handle;
    Descriptor copy;
    bool is_closed_by_driver;
  };

  Exports(ExportedFiles& all, Reaper& reaper, std::shared_ptr<void> memory)
      : all_(all), reaper_(reaper), memory_(std::move(memory)) {}
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports();

  // By what was asked for. For the exporting client's thread only.
  std::map<std::pair<IpcKind, const void*>, std::vector<File>> files;

 private:
  ExportedFiles& all_;
  Reaper& reaper_;
  std::shared_ptr<void> memory_;
};

// Lets a worker's clients open each other's handles without passing descriptors. Any thread may use it.
class ExportedFiles {
 public:
  struct Found {
    // The descriptor is open while this is held.
    std::shared_ptr<Exports> exports;
    int descriptor = -1;
  };

  void add(const std::shared_ptr<Exports>& exports, const Exports::File& file);
  void remove(const Exports::File& file);
  Found find(const IpcHandle& handle_untrusted);

 private:
  using Key = std::pair<uint32_t, decltype(IpcHandle::rest)>;

  std::mutex mutex_;
  std::multimap<Key, std::pair<std::weak_ptr<Exports>, int>> files_;
};

}  // namespace calrun::worker::level_zero
