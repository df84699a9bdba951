#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "shim/cuda/client.h"

namespace calrun::shim::cuda {

// A context as the application sees it. It is never freed, so a thread may keep a destroyed one on its stack.
struct Context {
  // What libraries keep with a context, and have destroyed with it.
  struct Stored {
    void* value;
    void (*destroy)(CUcontext context, void* key, void* value);
  };

  Context(CUdevice its_device, bool primary)
      : handle(reinterpret_cast<CUcontext>(this)), device(its_device), is_primary(primary) {}

  std::atomic<CUcontext> handle;
  const CUdevice device;
  const bool is_primary;
  std::atomic<bool> is_active{false};
  std::atomic<unsigned> flags{0};
  // These two are under Contexts::changing.
  int retains = 0;  // Of a primary context, or else how often cuCtxAttach has added to its usage count.
  std::map<void*, Stored> storage;
};

// All of this process's contexts. Any thread may use it.
class Contexts {
 public:
  // Needs cuInit.
  static Contexts& get();
  Contexts();

  Context& primary(CUdevice device);
  Context& create(CUdevice device);
  // Null for a handle that is unknown or destroyed. A primary context is known also while it is not active.
  Context* find(CUcontext handle);
  // An active context: the calling thread's current one for null. Throws the API's code.
  Context& active(CUcontext handle = nullptr);
  // From now on this handle stands for the context, as well as its old one.
  void rename(Context& context, CUcontext handle);

  static void activate(Context& context);
  // Waits for its work, and frees all that it has.
  void deactivate(Context& context);

  // Recursive, because the destructors of what is stored use the API.
  std::recursive_mutex changing;

 private:
  Context& add(CUdevice device, bool is_primary);

  std::mutex mutex_;
  std::deque<Context> contexts_;
  std::map<CUcontext, Context*> names_;
};

// Before memory or code is freed: waits for the work of this context, or of the current one if there is one.
void await_idle(const Context* context = nullptr);

}  // namespace calrun::shim::cuda
