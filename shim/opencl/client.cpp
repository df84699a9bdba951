#include "shim/opencl/client.h"

#include <algorithm>

#include "protocol/base/log.h"
#include "shim/opencl/entry.h"

namespace calrun::shim::opencl {
namespace {

// A forked child has this list, and the program and its loader keep those handles. So they become the child's.
std::vector<Object*>* permanent_objects = nullptr;

template <class Kind>
Kind* make_permanent(Client& client, size_t index) {
  if (permanent_objects == nullptr) permanent_objects = make_lasting<std::vector<Object*>>();
  std::vector<Object*>& all = *permanent_objects;
  if (index < all.size() && all[index]->tag != Kind::kTag) all.resize(index);
  Kind* object =
      (index < all.size() ? client.enter(std::construct_at(static_cast<Kind*>(all[index]))) : client.make<Kind>())
          .detach();
  if (index == all.size()) all.push_back(object);
  object->is_permanent = true;
  return object;
}

using opencl::release_in_worker;
void release_in_worker(Object& object) { object.owner->post(Op::kRelease, object.id); }

void forget(_cl_event& event) {
  if (event.type == CL_COMMAND_USER && event.status > 0) --event.owner->unset_user_events();
  if (!event.queue || !event.queue->is_profiled) return;
  const std::lock_guard lock(event.queue->mutex);
  if (event.among_untimed) event.queue->untimed.erase(*event.among_untimed);
}

template <class Kind>
void destroy_as(Object& base) {
  auto& object = static_cast<Kind&>(base);
  Client& client = *object.owner;
  try {
    if (object.is_bound) release_in_worker(object);
  } catch (const Disconnected&) {
    // Then the worker's object has gone already, and a program may clean up in peace.
  } catch (const std::exception& error) {
    log::warning("an object stays in the service until this process ends: {}", error.what());
    return;
  }
  client.recycle(object);
}

}  // namespace

Client::Client() : ApiClient(kBuiltApi), transfers_(connection) {
  fill_loaders_table();
  Reply reply = call(Op::kEnumerate);
  memory_limit_ = reply.payload.get<uint64_t>();
  while (!reply.payload.empty()) {
    platforms_.push_back(make_permanent<_cl_platform_id>(*this, platforms_.size() + root_devices_.size()));
    for (auto devices = reply.payload.get<size_t>(); devices > 0; --devices) {
      root_devices_.push_back(make_permanent<_cl_device_id>(*this, platforms_.size() + root_devices_.size()));
      root_devices_.back()->platform = platforms_.back();
    }
  }
  if (platforms_.empty() && connection.settings().use_gpu != UseGpu::kNo) {
    // Programs probe for every API, so that is no error.
    log::info(
        "the service found no OpenCL driver; install one (pocl-opencl-icd needs no GPU) or check "
        "OCL_ICD_VENDORS, then start the service again");
  }
}

cl_device_id Client::root_device(ObjectId id) const {
  const auto found =
      std::find_if(root_devices_.begin(), root_devices_.end(), [&](cl_device_id device) { return device->id == id; });
  require(found != root_devices_.end(), CL_INVALID_DEVICE);
  return *found;
}

void Client::reject_inherited(cl_int status) {
  if (!reported_inheritance_.test_and_set()) {
    log::error("this process uses OpenCL handles from before a fork; make the first OpenCL call after forking");
  }
  throw Failure(status);
}

void destroy(Object& object) {
  switch (object.tag.exchange(Tag::kReleased, std::memory_order_relaxed)) {
    case Tag::kDevice:
      return destroy_as<_cl_device_id>(object);
    case Tag::kContext:
      static_cast<_cl_context&>(object).destructors.run(static_cast<cl_context>(&object));
      return destroy_as<_cl_context>(object);
    case Tag::kQueue:
      return destroy_as<_cl_command_queue>(object);
    case Tag::kMemory:
      return destroy_as<_cl_mem>(object);
    case Tag::kSampler:
      return destroy_as<_cl_sampler>(object);
    case Tag::kProgram:
      return destroy_as<_cl_program>(object);
    case Tag::kKernel:
      if (const auto& program = static_cast<_cl_kernel&>(object).program) --program->kernels;
      return destroy_as<_cl_kernel>(object);
    case Tag::kEvent:
      forget(static_cast<_cl_event&>(object));
      return destroy_as<_cl_event>(object);
    case Tag::kCommandBuffer:
      return destroy_as<_cl_command_buffer_khr>(object);
    case Tag::kPlatform:
    case Tag::kReleased:
      return;
  }
}

}  // namespace calrun::shim::opencl
