#include "daemon/worker/segments.h"

#include <sys/stat.h>

#include <fstream>
#include <mutex>
#include <optional>

#include "protocol/base/error.h"
#include "protocol/base/files.h"
#include "protocol/base/limits.h"
#include "protocol/base/text.h"

namespace calrun::worker {

struct Segments::Usage {
  size_t count = 0;
  size_t bytes = 0;
};

// It counts for as long as it is mapped, which can be past its detachment.
class Segments::Mapping {
 public:
  Mapping(const Descriptor& file, std::shared_ptr<Usage> own) : own_(std::move(own)) {
    const std::lock_guard lock(mutex);
    struct stat facts {};
    fstat(file.get(), &facts);
    const auto size = static_cast<size_t>(facts.st_size);
    if (own_->count >= limits::kSegments || size > limits::kSegmentBytes - own_->bytes) {
      throw Error(text("a client may share at most {} pieces of memory, of {} bytes in all", limits::kSegments,
                       limits::kSegmentBytes));
    }
    if (everyones.count >= most_in_worker() || size > 8 * limits::kSegmentBytes - everyones.bytes)
      throw Error("the worker's clients have used up its mappings (vm.max_map_count) or addresses");
    memory.emplace(file);
    for (Usage* usage : {own_.get(), &everyones}) *usage = {usage->count + 1, usage->bytes + memory->bytes().size()};
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    const std::lock_guard lock(mutex);
    for (Usage* usage : {own_.get(), &everyones}) *usage = {usage->count - 1, usage->bytes - memory->bytes().size()};
  }

  std::optional<SharedMemory> memory;

 private:
  // Half is left for the driver and the threads: without mappings, every client's next call would fail.
  static size_t most_in_worker() {
    static const size_t most = [] {
      size_t mappings = 65530;
      std::ifstream("/proc/sys/vm/max_map_count") >> mappings;
      return mappings / 2;
    }();
    return most;
  }

  static inline std::mutex mutex;
  static inline Usage everyones;
  std::shared_ptr<Usage> own_;
};

void Segments::attach(uint64_t segment, const Descriptor& file) {
  if (!usage_) usage_ = std::make_shared<Usage>();
  const auto mapping = std::make_shared<Mapping>(file, usage_);
  replace(segment, {mapping, mapping->memory->bytes()});
  if (keeps_files) kept_files_[segment] = keep_if_affordable(Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, 0)));
}

void Segments::keep_file(uint64_t id, Descriptor file) {
  if (files_.size() >= limits::kLentFiles)
    throw Error(text("a client may pass at most {} descriptors at a time", limits::kLentFiles));
  files_[id] = std::move(file);
}

Descriptor Segments::take_file(uint64_t id_untrusted) {
  auto found = files_.extract(id_untrusted);
  if (!found) throw ProtocolError("a command names an unknown descriptor");
  return std::move(found.mapped());
}

Block Segments::resolve(const BlockRef& block_untrusted) const {
  if (block_untrusted.segment == 0) return {};
  const auto found = segments_.find(block_untrusted.segment);
  if (found == segments_.end()) throw ProtocolError("a block names an unknown segment");
  const std::span<std::byte> whole = found->second.bytes;
  if (block_untrusted.offset > whole.size() || block_untrusted.size > whole.size() - block_untrusted.offset) {
    throw ProtocolError("a block lies outside its segment");
  }
  return {found->second.segment, whole.subspan(block_untrusted.offset, block_untrusted.size)};
}

}  // namespace calrun::worker
