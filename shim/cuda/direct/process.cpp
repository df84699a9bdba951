// Starting the driver under the client's policy, and its contexts.

#include "shim/cuda/direct/process.h"

#include "protocol/base/log.h"
#include "protocol/cuda/device_facts.h"
#include "shim/core/libraries.h"
#include "shim/cuda/direct/hooks.h"

namespace calrun::shim::cuda {
namespace {

constexpr const char* kMaskVariable = "CUDA_VISIBLE_DEVICES";

thread_local bool is_starting_driver = false;
// The driver itself may call from within a call.
thread_local bool is_past_gate = false;

// The probe and the driver know a device by the same key.
const void* key_of(const policy::DeviceFacts& facts) {
  return reinterpret_cast<const void*>(std::hash<std::string>()(facts.uuid));
}

bool is_primary_active(CUdevice device) {
  unsigned flags = 0;
  int is_active = 0;
  return vendor.cuDevicePrimaryCtxGetState(device, &flags, &is_active) == CUDA_SUCCESS && is_active != 0;
}

void note_context(DirectProcess& process, CUdevice device) {
  process.record.contexts_created.add_from_any_thread();
  if (SharedDevice* used = process.device(device)) process.tenant.use(*used);
}

// `ended` is asked afterwards which context has gone, if any.
template <class Ended>
CUresult end_context(hook::Call call, const Ended& ended) {
  DirectProcess* process = DirectProcess::if_started();
  if (process == nullptr) return call();
  // Its fences may be events of that context.
  process->tenant.scheduler.clear();
  if (const CUresult status = call(); status != CUDA_SUCCESS) return status;
  const std::lock_guard lock(process->mutex);
  if (CUcontext context = ended(*process)) {
    process->attachments.erase(context);
    process->allocations.erase_owned_by(context);
    process->arrays.erase_owned_by(context);
  }
  return CUDA_SUCCESS;
}

}  // namespace

// Code that has reached the driver past the front may have started it.
DirectProcess* DirectProcess::adopt() {
  int count = 0;
  if (is_starting_driver || vendor.cuDeviceGetCount(&count) != CUDA_SUCCESS) return nullptr;
  auto& process = per_process<DirectProcess>();
  check(process.start([] { return CUDA_SUCCESS; }));
  return &process;
}

// A driver reads its mask once, as it starts, so another process must look at the devices first.
std::optional<std::string> DirectProcess::choose_mask() {
  if (settings.use_gpu == UseGpu::kNo) return "";
  if (!record.client_policy.chooses_devices()) return std::nullopt;

  Writer request;
  request.put(kApi);
  request.put_array(path_of(router().open_vendor()));
  request.put(static_cast<uint8_t>(settings.use_gpu == UseGpu::kWait));
  put_variables(request, device_settings(environment, settings.driver_variables, kDescriptor));

  const auto room = std::make_shared<std::map<std::string, uint64_t>>();
  const std::vector<SharedDevice*> chosen = admit([&] {
    Descriptor socket;
    const Message answer = request_of_service(socket, settings, environment, MessageKind::kProbe, request.bytes());
    std::vector<SharedDevice*> visible;
    room->clear();
    for (Reader fields(answer.payload); !fields.empty();) {
      auto [facts, free_memory] = get_device_report(fields);
      if (free_memory) (*room)[facts.uuid] = *free_memory;
      facts.ask_free_memory = [room, uuid = facts.uuid] {
        return room->contains(uuid) ? std::optional(room->at(uuid)) : std::nullopt;
      };
      visible.push_back(&registry.enrol(key_of(facts), [&given = facts] { return given; }));
    }
    return visible;
  });
  // With nothing hidden, the program's own mask stands, whatever it names.
  if (chosen.size() == record.known_devices.get().size()) return std::nullopt;
  std::vector<std::string> names;
  names.reserve(chosen.size());
  for (const SharedDevice* device : chosen) names.push_back(name_of_gpu(device->facts.uuid));
  return join(names, ",");
}

// A driver that cannot reach the daemon goes on without it, and says nothing.
void DirectProcess::check_mps() const {
  int is_client = 1;
  if (!mps_directory.empty()) vendor.cuDeviceGetAttribute(&is_client, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 0);
  if (!mps_problem.empty() || is_client == 0) {
    log::warning("this process runs without MPS: {}", is_client == 0 ? "the driver has not joined it" : mps_problem);
  }
}

CUresult DirectProcess::start(VendorCall<CUresult> start_driver) {
  const std::lock_guard lock(starting_);
  if (is_started_) return start_driver();
  Environment wanted = current_environment();
  if (const std::optional<std::string> mask = choose_mask()) wanted[kMaskVariable] = *mask;
  const auto start_in = [&](const Environment& variables) {
    const ScopedEnvironment scope(variables);
    is_starting_driver = true;
    const CUresult status = start_driver();
    is_starting_driver = false;
    return status;
  };
  if (!mps_directory.empty()) wanted["CUDA_MPS_PIPE_DIRECTORY"] = mps_directory;
  if (const CUresult status = start_in(wanted); status != CUDA_SUCCESS) {
    if (!mps_directory.empty() && status >= CUDA_ERROR_MPS_CONNECTION_FAILED &&
        status <= CUDA_ERROR_MPS_CLIENT_TERMINATED)
      log::error("MPS does not take this process ({}); run it without --mps", name_of(status));
    return status;
  }

  devices.assign(ask(vendor.cuDeviceGetCount), nullptr);
  for (size_t ordinal = 0; ordinal < devices.size(); ++ordinal) {
    policy::DeviceFacts facts = facts_of(vendor, ask(vendor.cuDeviceGet, static_cast<int>(ordinal)));
    devices[ordinal] = &registry.enrol(key_of(facts), [&] { return facts; });
  }
  if (!record.client_policy.chooses_devices()) admit([&] { return devices; });
  try {
    apply_mps_limits(tenant, devices, value_of(wanted, kMpsLimitVariable));
  } catch (const Error& error) {
    log::error("{}", error.what());
    return CUDA_ERROR_INVALID_VALUE;
  }
  check_mps();
  checkpoints = std::make_unique<Checkpoints>(*this);
  is_started_ = true;
  return CUDA_SUCCESS;
}

bool Gate::enter() {
  DirectProcess* process = DirectProcess::if_running();
  if (process == nullptr || is_past_gate) return false;
  process->checkpoints->enter();
  return is_past_gate = true;
}

void Gate::leave() {
  is_past_gate = false;
  if (DirectProcess* process = DirectProcess::if_running()) process->checkpoints->leave();
}

// Under WSL, and under a profiler, the driver calls this by name as it starts.
CUresult hook::start(Call call, unsigned flags) {
  return flags != 0 || is_starting_driver ? call() : per_process<DirectProcess>().start(call);
}

CUresult hook::create_context(Call call, CUdevice device) {
  DirectProcess* process = DirectProcess::if_allowed();
  const CUresult status = call();
  if (process != nullptr && status == CUDA_SUCCESS) note_context(*process, device);
  return status;
}

CUresult hook::attach_context(Call call, CUcontext* context) {
  DirectProcess* process = DirectProcess::if_allowed();
  const CUresult status = call();
  if (process == nullptr || status != CUDA_SUCCESS) return status;
  const std::lock_guard lock(process->mutex);
  ++process->attachments[*context];
  return CUDA_SUCCESS;
}

CUresult hook::detach_context(Call call, CUcontext context) {
  return end_context(call,
                     [&](DirectProcess& process) { return process.attachments[context]-- == 0 ? context : nullptr; });
}

CUresult hook::destroy_context(Call call, CUcontext context) {
  return end_context(call, [&](DirectProcess& /*process*/) { return context; });
}

CUresult hook::retain_primary(Call call, CUcontext* context, CUdevice device) {
  DirectProcess* process = DirectProcess::if_allowed();
  const bool is_new = process != nullptr && process->device(device) != nullptr && !is_primary_active(device);
  const CUresult status = call();
  if (process == nullptr || status != CUDA_SUCCESS) return status;
  if (is_new) note_context(*process, device);
  const std::lock_guard lock(process->mutex);
  process->primaries[device] = *context;
  return CUDA_SUCCESS;
}

CUresult hook::release_primary(Call call, CUdevice device) {
  return end_context(
      call, [&](DirectProcess& process) { return is_primary_active(device) ? nullptr : process.primaries[device]; });
}

CUresult hook::reset_primary(Call call, CUdevice device) {
  return end_context(call, [&](DirectProcess& process) { return process.primaries[device]; });
}

}  // namespace calrun::shim::cuda
