#pragma once

// What the application's handles point to.

#include <array>
#include <atomic>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include <algorithm>
#include <list>
#include <map>
#include "protocol/opencl/image_layout.h"
#include "protocol/opencl/messages.h"
#include "shim/core/adoption.h"
#include "shim/core/connection.h"
#include "shim/opencl/arguments.h"
#include "shim/opencl/entry.h"
#include "shim/opencl/sources.h"

namespace calrun::shim::opencl {

using namespace calrun::opencl;

class Client;

template <class Kind>
using Ref = boost::intrusive_ptr<Kind>;

enum class Tag : uint32_t {
  kReleased,
  kPlatform = 0xca10,
  kDevice,
  kContext,
  kQueue,
  kMemory,
  kSampler,
  kProgram,
  kKernel,
  kEvent,
  kCommandBuffer
};

// Answers that cannot change, by a digest of the question.
class Answers {
 public:
  // `ask` gives the bytes of one that is not known yet. They stay for as long as this does.
  template <class Ask>
  Bytes to(ValidationKey question, const Ask& ask) {
    std::unique_lock lock(mutex_);
    if (const auto found = known_.find(question.digest()); found != known_.end()) return found->second;
    lock.unlock();
    std::vector<std::byte> answer = ask();
    lock.lock();
    return known_.try_emplace(question.digest(), std::move(answer)).first->second;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::vector<std::byte>> known_;
};

struct Object {
  // First, where the loader looks for it.
  const void* dispatch = &loaders_table;
  std::atomic<Tag> tag{Tag::kReleased};
  // The application's, and those of objects that depend on this one, which is how drivers count.
  std::atomic<cl_uint> references{0};
  ObjectId id;
  // After a fork, not the child's.
  Client* owner = nullptr;
  // Whether the worker may have an object of this name.
  bool is_bound = false;
  // Platforms and root devices.
  bool is_permanent = false;
  // A memory object whose storage is the application's own memory, or its shared USM.
  bool is_adopted = false;
  // Contexts of several clients are one to the driver, so the shim keeps their objects apart.
  Ref<_cl_context> context;
  // Guards what changes in an object that the API lets threads share.
  std::mutex mutex;
  Answers answers;
};

void destroy(Object& object);

inline void intrusive_ptr_add_ref(Object* object) { object->references.fetch_add(1, std::memory_order_relaxed); }
inline void intrusive_ptr_release(Object* object) {
  if (object->references.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy(*object);
}

// Callbacks that run once, the last registered first.
template <class Handle>
class Destructors {
 public:
  using Function = void(CL_CALLBACK*)(Handle, void*);

  void add(Function function, void* user_data) {
    require(function != nullptr, CL_INVALID_VALUE);
    const std::lock_guard lock(mutex_);
    callbacks_.emplace_back(function, user_data);
  }
  bool empty() const { return callbacks_.empty(); }
  // Runs them here if `are_due` says so, and keeps other threads from starting them while it makes up its mind.
  template <class Decide>
  void run_if(Handle handle, const Decide& are_due) {
    std::unique_lock lock(mutex_);
    if (!are_due()) return;
    const auto due = std::exchange(callbacks_, {});
    lock.unlock();
    for (auto callback = due.rbegin(); callback != due.rend(); ++callback) callback->first(handle, callback->second);
  }
  void run(Handle handle) {
    run_if(handle, [] { return true; });
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<Function, void*>> callbacks_;
};

// The part of a memory object that lasts until the driver has destroyed its own.
struct MemoryRemains {
  // What maps point into, unless the application gave its own memory. The driver may use it as the object's storage.
  Block shadow;
  // Or that memory's twin.
  std::shared_ptr<Block> twin;
  Destructors<cl_mem> destructors;
};

// What all kernel objects of one function of one build have in common.
struct Signature {
  std::string name;
  ValidationKey key;
  // None of them set.
  Arguments arguments;
  // Zeros if the source requires none.
  Triple required_group{};
  bool may_print = false;
  Answers answers;
};

struct Mapping {
  Triple origin;
  Triple extent;
  bool is_written;
};

}  // namespace calrun::shim::opencl

// The names are the API's.
// NOLINTBEGIN(bugprone-reserved-identifier)

struct _cl_platform_id : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kPlatform;
  // Unasked: after a build without options, and after one with some.
  std::array<std::atomic<std::optional<bool>>, 2> gives_argument_info{};
};

struct _cl_device_id : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kDevice;
  cl_platform_id platform = nullptr;
  calrun::shim::opencl::Ref<_cl_device_id> parent;
  std::atomic<std::optional<bool>> takes_host_pages{};
  // What answers have pointed to.
  std::set<std::string> names;
};

struct _cl_context : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kContext;
  std::vector<calrun::shim::opencl::Ref<_cl_device_id>> devices;
  std::vector<cl_context_properties> properties;
  calrun::shim::opencl::Destructors<cl_context> destructors;
  // Every device takes a buffer of up to this size for constant memory.
  size_t largest_constant = 0;
  // Its devices are the host's CPU.
  bool is_on_host = false;
  // None of them shares memory with the host.
  bool is_discrete = false;

  // Contexts on the same devices are one in the worker.
  std::vector<uint64_t> identity_in_worker() const {
    std::vector<uint64_t> ids(devices.size());
    std::ranges::transform(devices, ids.begin(), [](const auto& device) { return device->id.bits(); });
    std::ranges::sort(ids);
    return ids;
  }
  std::vector<cl_device_id> device_handles() const {
    std::vector<cl_device_id> handles(devices.size());
    for (size_t i = 0; i < handles.size(); ++i) handles[i] = devices[i].get();
    return handles;
  }
};

struct _cl_command_queue : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kQueue;
  cl_device_id device = nullptr;
  bool is_in_order = true;
  bool is_profiled = false;
  // What of it can sway the driver's status for a command.
  uint64_t traits = 0;
  // The live events of a profiled queue whose times are not known yet, oldest first. It is under the mutex.
  std::list<cl_event> untimed;
};

struct _cl_mem : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kMemory;
  // As the application sees them, with those that it inherits.
  cl_mem_flags flags = 0;
  // Zero for a pipe.
  size_t size = 0;
  calrun::shim::opencl::Ref<_cl_mem> parent;
  // Of a sub-buffer in its parent.
  size_t origin = 0;
  // With CL_MEM_USE_HOST_PTR.
  std::byte* host_pointer = nullptr;
  std::shared_ptr<calrun::shim::Adoption> adoption;
  // A buffer whose shadow is the very memory that kernels use.
  bool is_in_shadow = false;
  // How an image lies in that memory, or in its shadow.
  std::optional<calrun::opencl::ImageLayout> image;
  uint64_t traits = 0;
  std::multimap<void*, calrun::shim::opencl::Mapping> mappings;
  std::shared_ptr<calrun::shim::opencl::MemoryRemains> remains;
};

struct _cl_sampler : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kSampler;
};

struct _cl_program : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kProgram;
  // In the application's order. The shared context's may differ.
  std::vector<cl_device_id> devices;
  // Empty unless it was made from source.
  std::optional<calrun::shim::opencl::SourceText> source;
  // These three are under the mutex. The options are the application's, if the worker has built with others.
  calrun::shim::opencl::Printing printing;
  std::optional<std::string> options;
  std::map<std::string, std::shared_ptr<calrun::shim::opencl::Signature>, std::less<>> signatures;
  // The driver cannot count these: its program may be other clients' too.
  std::atomic<size_t> kernels{0};
  std::atomic<uint64_t> builds{0};
  // Whether the shim added the option for argument information, and whether a bare driver would then withhold that.
  std::atomic<bool> has_added_option{false};
  std::atomic<bool> has_own_options{false};
};

struct _cl_kernel : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kKernel;
  calrun::shim::opencl::Ref<_cl_program> program;
  std::shared_ptr<calrun::shim::opencl::Signature> signature;
  calrun::shim::opencl::Arguments arguments;
  // It may reach shared memory through pointers that are not its arguments.
  bool has_indirect_access = false;
};

struct _cl_event : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kEvent;
  // None for a user event.
  calrun::shim::opencl::Ref<_cl_command_queue> queue;
  // Set where the driver ran another kind of command than the application asked for.
  cl_command_type type = 0;
  // For as long as the driver does not have the command.
  cl_command_type expected_type = 0;
  // The first of several commands that stand for this one.
  calrun::shim::opencl::Ref<_cl_event> first_part;
  // The latest known. It only ever falls.
  std::atomic<cl_int> status{CL_QUEUED};
  bool is_polled = false;
  // These two are under the queue's mutex.
  std::optional<std::list<cl_event>::iterator> among_untimed;
  std::optional<calrun::opencl::EventTimes> times;
  // Indexed by the status that they wait for, from CL_COMPLETE to CL_SUBMITTED.
  std::array<calrun::shim::Completion, 3> reached;
};

struct _cl_command_buffer_khr : calrun::shim::opencl::Object {
  static constexpr auto kTag = calrun::shim::opencl::Tag::kCommandBuffer;
  calrun::shim::opencl::Ref<_cl_command_queue> queue;
  std::atomic<bool> may_print{false};
  // What its commands use. It is under the mutex.
  std::set<std::shared_ptr<calrun::shim::Adoption>> adoptions;
};

// NOLINTEND(bugprone-reserved-identifier)
