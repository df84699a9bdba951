// The CUDA runtime and NVIDIA's libraries ask for undocumented tables, one of which checks that the driver is genuine.
// calrun imitates none of that. It loads the genuine driver into a process that asks, and hands on its tables as they
// are. That driver gets no context here, so the one table that is only bookkeeping about contexts is the shim's own.

#include <dlfcn.h>

#include "protocol/base/log.h"
#include "protocol/cuda/device_facts.h"
#include "shim/core/libraries.h"
#include "shim/core/per_process.h"
#include "shim/cuda/marshallers.h"
#include "shim/direct/client.h"

namespace calrun::shim::cuda {
namespace {

constexpr std::string_view kRuntimeTable = "6bd5fb6c5bf4e74a8987d93912fd9df9";
constexpr std::string_view kStorageTable = "c693336e1121df11a8c368f355d89593";
// Their functions follow a stream, context or module as a pointer, and ours point into the worker.
constexpr std::array<std::pair<std::string_view, const char*>, 2> kTablesThatFollowHandles = {
    {{"21318c60", "cuBLAS"}, {"6e163fbe", "cuFFT"}}};

// The context for null is the calling thread's current one.
template <class Use>
CUresult with_storage(CUcontext handle, const Use& use) {
  try {
    Contexts& contexts = Contexts::get();
    const std::lock_guard changes(contexts.changing);
    Context* context = contexts.find(handle != nullptr ? handle : Thread::get().current_handle());
    return context != nullptr ? use(*context) : CUDA_ERROR_INVALID_CONTEXT;
  } catch (const std::exception&) {
    return status_of_exception("context-local storage");
  }
}

CUresult put_stored(CUcontext handle, void* key, void* value, decltype(Context::Stored::destroy) destroy) {
  return with_storage(handle, [&](Context& context) {
    context.storage[key] = {value, destroy};
    return CUDA_SUCCESS;
  });
}

CUresult delete_stored(CUcontext handle, void* key) {
  return with_storage(handle, [&](Context& context) {
    return context.storage.erase(key) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult get_stored(void** value, CUcontext handle, void* key) {
  return with_storage(handle, [&](Context& context) {
    const auto found = context.storage.find(key);
    require(found != context.storage.end(), CUDA_ERROR_INVALID_HANDLE);
    given(value) = found->second.value;
    return CUDA_SUCCESS;
  });
}

constexpr struct {
  decltype(&put_stored) put = put_stored;
  decltype(&delete_stored) erase = delete_stored;
  decltype(&get_stored) get = get_stored;
  void* end = nullptr;
} kStorage;

// The worker's driver, in this process.
class GenuineDriver {
 public:
  CUresult get_table(const void** table, const CUuuid& id, std::string_view name) {
    const std::lock_guard lock(mutex_);
    if (library_ == nullptr) load();
    const CUresult status = function<decltype(cuGetExportTable)>("cuGetExportTable")(table, &id);
    if (status == CUDA_SUCCESS && name == kRuntimeTable && !has_adopted_) adopt_primary_handles(*table);
    return status;
  }

 private:
  template <class Function>
  Function* function(const char* name) const {
    auto* found = reinterpret_cast<Function*>(dlsym(library_, name));
    if (found == nullptr) refuse(text("a driver without {}", name));
    return found;
  }

  void load() {
    library_ = open_library(Client::connected().ask_for_driver().path, RTLD_NOW);
    if (library_ == nullptr)
      refuse(text("the CUDA runtime, for which this process cannot load the driver ({}),", dlerror()));
  }

  // It reads its mask once, at its start, so that is the only time for which the variable is changed.
  CUresult start_on_our_devices(int count) const {
    const auto start = function<decltype(cuInit)>("cuInit");
    if (!Client::get().has_hidden_devices) return start(0);
    std::vector<std::string> names;
    for (CUdevice device = 0; device < count; ++device) {
      CUuuid uuid{};
      check(forward::cuDeviceGetUuid_v2(&uuid, device));
      names.push_back(name_of_gpu(bytes_in(uuid)));
    }
    Environment wanted = current_environment();
    wanted["CUDA_VISIBLE_DEVICES"] = join(names, ",");
    const ScopedEnvironment scope(wanted);
    return start(0);
  }

  // The tables speak of devices by this process's own ordinals, so those must be the ones that calrun gives.
  void require_same_devices(int count) const {
    int own_count = 0;
    check(start_on_our_devices(count));
    check(function<decltype(cuDeviceGetCount)>("cuDeviceGetCount")(&own_count));
    for (CUdevice device = 0; device < count && own_count == count; ++device) {
      CUuuid own{};
      CUuuid forwarded{};
      check(function<decltype(cuDeviceGetUuid_v2)>("cuDeviceGetUuid_v2")(&own, device));
      check(forward::cuDeviceGetUuid_v2(&forwarded, device));
      if (std::memcmp(&own, &forwarded, sizeof own) != 0) own_count = -1;
    }
    if (own_count != count) refuse("the CUDA runtime, in a process that sees other devices than the service,");
  }

  // The runtime knows a primary context by the handle that the table's third slot gives.
  void adopt_primary_handles(const void* table) {
    Client& client = Client::connected();
    // The runtime then learns of the failure from its own cuInit.
    if (client.start() != CUDA_SUCCESS) return;
    require_same_devices(client.device_count);
    const auto get_primary = static_cast<CUresult (*const*)(CUcontext*, CUdevice)>(table)[2];
    for (CUdevice device = 0; device < client.device_count; ++device) {
      CUcontext handle = nullptr;
      check(get_primary(&handle, device));
      Contexts::get().rename(Contexts::get().primary(device), handle);
    }
    has_adopted_ = true;
  }

  std::mutex mutex_;
  void* library_ = nullptr;
  bool has_adopted_ = false;
};

}  // namespace

CUresult manual::cuGetExportTable(const void** table, const CUuuid* id) {
  given(table) = nullptr;
  std::string name;
  for (const char byte : given(id).bytes) name += text("{:02x}", static_cast<uint8_t>(byte));
  for (const auto& [start, user] : kTablesThatFollowHandles) {
    if (name.starts_with(start))
      refuse(text("export table {}, for which {} needs a context in its own process,", name, user));
  }
  if (name == kStorageTable) *table = &kStorage;
  const CUresult status = *table != nullptr ? CUDA_SUCCESS : per_process<GenuineDriver>().get_table(table, *id, name);
  log::info("export table {}: {}", name,
            name == kStorageTable    ? "the shim's own"
            : status == CUDA_SUCCESS ? "the driver's"
                                     : "the driver has none");
  // The runtime can do without some tables, but not without this one.
  if (status != CUDA_SUCCESS && name == kRuntimeTable)
    refuse("the CUDA runtime, on a driver that lacks its export table,");
  return status;
}

}  // namespace calrun::shim::cuda
