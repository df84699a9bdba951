#pragma once

// What a client's object table holds for each kind of OpenCL object.

#include <memory>

#include <map>
#include <string>
#include "daemon/opencl/driver.h"
#include "daemon/worker/activity.h"
#include "daemon/worker/object_table.h"
#include "daemon/worker/tenant.h"

namespace calrun::worker::opencl {

template <class Handle>
struct Held : Object {
  explicit Held(Owned<Handle> object) : owned(std::move(object)) {}
  Handle handle() const { return owned.get(); }

  Owned<Handle> owned;
};

// What a posted command was to make, and has not.
struct Unmade : Object {
  explicit Unmade(cl_int its_status) : status(its_status) {}
  const cl_int status;
};

struct Queue {
  Owned<cl_command_queue> owned;
  cl_context context = nullptr;
  // The lane of all its commands, or 0 if they may run in any order.
  uint64_t lane = 0;
  std::shared_ptr<Activity> activity;
  SharedDevice& device;
  // For the session's thread: the newest marker, and whether commands have come since.
  mutable Owned<cl_event> marker = {};
  mutable bool has_unmarked_commands = false;
  // The numbers of the first and the last user event that its commands may be waiting for.
  mutable std::pair<uint64_t, uint64_t> user_events{UINT64_MAX, 0};
};

template <>
struct Held<cl_mem> : Object {
  explicit Held(Owned<cl_mem> memory) : owned(std::move(memory)) {}
  cl_mem handle() const { return owned.get(); }

  Owned<cl_mem> owned;
  // If it may go to the cache.
  std::optional<MemoryCache::Class> reusable_as;
  // Of a sub-buffer, or an image that has another object's storage. While that is suspended, `owned` is null too.
  ObjectId whole;
  // To kernels. It is known only for one that has a copy.
  bool is_read_only = false;
  // For one that has storage of its own.
  SharedDevice* device = nullptr;
  size_t size = 0;
};

// What the driver knows as USM, and so takes only through that extension's calls.
struct UsmRange : Range {
  using Range::Range;
  cl_device_id device = nullptr;
};
inline bool is_usm(const Range& range) { return typeid(range) == typeid(UsmRange); }

template <>
struct Held<cl_command_queue> : Object {
  explicit Held(std::shared_ptr<const Queue> made) : queue(std::move(made)) {}
  cl_command_queue handle() const { return queue->owned.get(); }

  std::shared_ptr<const Queue> queue;
};

// A command's place among those of its client. Commands of one lane finish in the order of their sequence, and a
// command depends only on commands of lower sequence. Lane 0 is for what reveals nothing about other commands.
struct Position {
  uint64_t lane = 0;
  uint64_t sequence = 0;
};

// A command in a queue, or a user event.
struct Command {
  Owned<cl_event> event;
  std::shared_ptr<const Queue> queue;
  Position position;
  // It comes after all earlier commands of its queue, also if that is out of order.
  bool follows_all = false;
};

// By the query's name.
using EventAnswers = std::map<cl_uint, std::vector<std::byte>>;

template <>
struct Held<cl_event> : Object {
  explicit Held(Command made) : command(std::move(made)) {}
  cl_event handle() const { return command.event.get(); }

  Command command;
  bool has_dependants = false;
  // For one of a worker that has died: what that driver said of it.
  std::shared_ptr<EventAnswers> answers;
};

// A program or kernel, which more than one command may have made what it is.
struct Built : Object {
  struct Step {
    Origin command;
    cl_int status;
  };
  // Besides its origin. Those of the objects that went into it are among them.
  std::vector<Step> history;
  // Why they would not give the same object again, or null.
  const char* obstacle = nullptr;
};

inline constexpr const char* kHasVariables = "it has a program that may have variables, which no call can read";

template <>
struct Held<cl_program> : Built {
  explicit Held(Owned<cl_program> program) : owned(std::move(program)) {}
  cl_program handle() const { return owned.get(); }

  Owned<cl_program> owned;
  // The strings that it was made from, as they came on the wire. Empty unless it was made from source.
  Bytes source;
  // Then the cache or another client may have it too, and it must never be built again.
  bool may_be_shared = false;
  // Of the kernels that have been made since its last build, by their names.
  std::map<std::string, std::vector<ArgumentKind>, std::less<>> signatures;
};

template <>
struct Held<cl_kernel> : Built {
  struct Argument {
    ArgumentKind kind;
    // As it came on the wire when the driver last took it.
    std::vector<std::byte> applied;
  };

  // Asks the driver for the kernel's signature.
  explicit Held(Owned<cl_kernel> kernel);
  Held(Owned<cl_kernel> kernel, const std::vector<ArgumentKind>& signature) : owned(std::move(kernel)) {
    arguments.reserve(signature.size());
    for (const ArgumentKind kind : signature) arguments.push_back({kind, {}});
  }
  cl_kernel handle() const { return owned.get(); }

  Owned<cl_kernel> owned;
  std::vector<Argument> arguments;
};

}  // namespace calrun::worker::opencl
