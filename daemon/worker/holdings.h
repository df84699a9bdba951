#pragma once

// A client's device memory as its API describes it, for suspension and for survival.

#include <set>

#include "daemon/worker/object_table.h"

namespace calrun::worker {

// One object whose contents can move. Each function throws Failure.
struct Holding {
  // Any thread may call these two, for parts at once. An offset is a whole number of pages.
  using Read = std::function<void(size_t offset, std::span<std::byte> target)>;
  using Write = std::function<void(size_t offset, Bytes source)>;

  Object* object;
  SharedDevice* device;
  size_t charged;
  // Of its contents. 0 if they are host memory anyway, and then it has none of the functions.
  size_t size = 0;
  // Null while it is suspended.
  Read read = {};
  // Whether it must be read in one piece.
  bool is_indivisible = false;
  // Gives its memory to the driver, and gets some again, with the contents of its copy unless there is a `write`.
  std::function<void()> release = {};
  std::function<void()> restore = {};
  Write write = {};
};

struct Holdings {
  std::vector<Holding> movable;
  // Why the client cannot be suspended, if that is so.
  std::string obstacle;
  // The kinds of its objects that stay on the device.
  std::set<std::string> staying;
};

// The copies that are not current, and how to make them so. Any thread may use it once it is made.
class Saving {
 public:
  // How much more host memory that takes.
  static uint64_t room_for(const Holdings& holdings);

  // Gives each object a copy.
  Saving(const Holdings& holdings, HostCopies& file);

  // Stops early once `is_cancelled`, if that is given. Without it, it takes more cores. Throws Failure or Error.
  void run(const std::atomic<bool>* is_cancelled = nullptr);
  // The objects have not changed meanwhile.
  void mark_current() const;

 private:
  struct Entry {
    std::shared_ptr<HostCopy> copy;
    Holding::Read read;
    bool is_indivisible;
  };
  std::vector<Entry> entries_;
};

// For those that have been restored, and have a `write`.
void write_back(const std::vector<const Holding*>& holdings);

}  // namespace calrun::worker
