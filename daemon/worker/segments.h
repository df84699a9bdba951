#pragma once

#include <map>
#include <memory>
#include <span>
#include <unordered_map>

#include "protocol/ipc/commands.h"
#include "protocol/ipc/shared_memory.h"

namespace calrun::worker {

// Checked bytes of a client's staging. They stay mapped while this lives, whatever the client does.
struct Block {
  std::shared_ptr<void> segment;
  std::span<std::byte> bytes;
};

// One client's staging segments. For the session's thread only.
class Segments {
 public:
  // Throws Error past this client's limits, or when the worker has few mappings or addresses left.
  void attach(uint64_t segment, const Descriptor& file);
  // The same pages, mapped elsewhere.
  void replace(uint64_t segment, Block whole) { segments_[segment] = std::move(whole); }
  void detach(uint64_t segment) {
    segments_.erase(segment);
    kept_files_.erase(segment);
  }

  // For a client that another worker may take over. A file is null if the worker could not afford to keep it.
  bool keeps_files = false;
  const std::map<uint64_t, std::shared_ptr<Descriptor>>& kept_files() const { return kept_files_; }
  // Throws ProtocolError for a block that is not within a segment.
  Block resolve(const BlockRef& block_untrusted) const;

  // A descriptor of the client's, for one later command. Taking an unknown one throws ProtocolError.
  void keep_file(uint64_t id, Descriptor file);
  Descriptor take_file(uint64_t id_untrusted);

 private:
  struct Usage;
  class Mapping;

  std::shared_ptr<Usage> usage_;
  std::unordered_map<uint64_t, Block> segments_;
  std::unordered_map<uint64_t, Descriptor> files_;
  std::map<uint64_t, std::shared_ptr<Descriptor>> kept_files_;
};

}  // namespace calrun::worker
