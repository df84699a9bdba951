#pragma once

#include <map>
#include <memory>

#include "protocol/ipc/control.h"

namespace calrun::supervisor {

// The files from which a fresh worker can rebuild an idle client. They are kept here because no driver runs here.
class ClientCopy {
 public:
  // `file` is a CopyFile or a segment's number. Without a descriptor, or past the limit on those, the copy is lost.
  void add(uint64_t file, Descriptor descriptor);
  void set_state(CopyState state);

  CopyState state() const { return state_; }
  const std::map<uint64_t, std::shared_ptr<Descriptor>>& files() const { return files_; }

  // Workers that have died in a row before they had rebuilt it. It may be the cause.
  int failed_workers = 0;

 private:
  std::map<uint64_t, std::shared_ptr<Descriptor>> files_;
  CopyState state_ = CopyState::kNone;
  bool is_incomplete_ = false;
};

}  // namespace calrun::supervisor
