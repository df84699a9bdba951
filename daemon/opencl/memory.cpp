#include <algorithm>
#include <thread>

#include "daemon/opencl/marshallers.h"
#include "protocol/base/log.h"
#include "protocol/opencl/image_layout.h"

namespace calrun::worker::opencl {
namespace {

// Runs `action` when the driver destroys the object, which can be long after its release.
cl_int when_destroyed(cl_mem memory, std::function<void()> action) {
  using Action = std::function<void()>;
  auto owned = std::make_unique<Action>(std::move(action));
  const auto run = [](cl_mem /*memory*/, void* pending) {
    try {
      (*std::unique_ptr<Action>(static_cast<Action*>(pending)))();
    } catch (const std::exception& error) {
      log::error("a memory object's destructor callback is lost: {}", error.what());
    }
  };
  const cl_int status = driver().clSetMemObjectDestructorCallback(memory, run, owned.get());
  if (status == CL_SUCCESS) std::ignore = owned.release();
  return status;
}

// The part that buffers and images have in common.
class Creation {
 public:
  Creation(Client& client, Request& request)
      : client_(client),
        order_(request.in.get<NewMemory>()),
        properties_(Call(client, request).get_properties<cl_mem_properties>()),
        host_(request.segments.resolve(order_.host)) {}

  // For a buffer that has nothing to it but its size and access flags.
  std::optional<MemoryCache::Class> cache_class(size_t size) const {
    constexpr cl_mem_flags kAccess = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY | CL_MEM_HOST_READ_ONLY |
                                     CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;
    if (!client_.tenant.worker.cache.wants(size) || (order_.flags & ~kAccess) != 0 || order_.with_properties != 0 ||
        has_host_memory())
      return std::nullopt;
    auto* context = client_.get<cl_context>(order_.context).handle();
    if (!client_.driver_state.is_shared(context)) return std::nullopt;
    return MemoryCache::Class{
        &client_.shared_device(context), size, {reinterpret_cast<uintptr_t>(context), order_.flags}};
  }

  ObjectId id() const { return order_.id; }
  bool has_host_memory() const { return host_.segment != nullptr; }

  // `rest` is what either function takes between the flags and the host pointer.
  template <class Plain, class WithProperties, class... Rest>
  cl_int run(size_t host_bytes, Plain plain, WithProperties with_properties, Rest... rest) {
    if (has_host_memory() && host_.bytes.size() < host_bytes) throw ProtocolError("initial data is too short");
    auto* context = client_.get<cl_context>(order_.context).handle();
    void* host = host_.bytes.data();
    Owned<cl_mem> memory;
    require_success(client_.with_all_memory([&] {
      cl_int status = CL_SUCCESS;
      memory = Owned(order_.with_properties != 0
                         ? with_properties(context, properties_, order_.flags, rest..., host, &status)
                         : plain(context, order_.flags, rest..., host, &status));
      return status;
    }));
    if ((order_.flags & CL_MEM_USE_HOST_PTR) != 0) {
      require_success(when_destroyed(memory.get(), [keep = host_]() mutable {
        // The end of an SVM segment calls the driver, which a callback must not.
        if (keep.segment.use_count() == 1) run_in_background([last = std::move(keep)] {});
      }));
    }
    client_.bind(order_.id, std::move(memory));
    return CL_SUCCESS;
  }

 private:
  Client& client_;
  NewMemory order_;
  Array<cl_mem_properties> properties_;
  Block host_;
};

bool clear_buffer(cl_mem buffer, size_t size) {
  auto* context = info<cl_context>(driver().clGetMemObjectInfo, buffer, CL_MEM_CONTEXT);
  auto* device = info_array<cl_device_id>(driver().clGetContextInfo, context, CL_CONTEXT_DEVICES).at(0);
  const Owned queue(driver().clCreateCommandQueue(context, device, 0, nullptr));
  const cl_ulong zeros = 0;
  const size_t unit = size % sizeof zeros == 0 ? sizeof zeros : 1;
  Owned<cl_event> done;
  return queue &&
         driver().clEnqueueFillBuffer(queue.get(), buffer, &zeros, unit, 0, size, 0, nullptr, done.receiver()) ==
             CL_SUCCESS &&
         driver().clFinish(queue.get()) == CL_SUCCESS && status_of(done.get()) == CL_COMPLETE;
}

}  // namespace

void Client::bind(ObjectId id, Owned<cl_mem> memory) {
  const auto query = driver().clGetMemObjectInfo;
  auto held = std::make_shared<Held<cl_mem>>(std::move(memory));
  cl_mem made = held->handle();
  const bool is_view = info<cl_mem>(query, made, CL_MEM_ASSOCIATED_MEMOBJECT) != nullptr ||
                       objects.range_at(info<uintptr_t>(query, made, CL_MEM_HOST_PTR)) != nullptr;
  if (!is_view) {
    held->charge = tenant.charge(shared_device(info<cl_context>(query, made, CL_MEM_CONTEXT)),
                                 info<size_t>(query, made, CL_MEM_SIZE), CL_MEM_OBJECT_ALLOCATION_FAILURE);
  }
  add(id, std::move(held));
}

// Nothing says which commands use it, so it is idle once all that the client has queued so far is complete.
void Client::offer_to_cache(const Held<cl_mem>& memory) {
  constexpr size_t kMostQueues = 16;
  if (!memory.reusable_as || !may_reuse_memory_ || queues_.size() > kMostQueues || may_hold_commands() ||
      user_events_.any_failed())
    return;
  std::vector<Owned<cl_event>> ends = ends_of_released_queues_;
  try {
    for (const auto& queue : queues_) {
      if (queue->has_unmarked_commands) submit_marker(queue);
      if (queue->marker) ends.push_back(queue->marker);
    }
  } catch (const Failure&) {
    return;
  }
  const auto is_idle = [ends = std::move(ends)] {
    return std::all_of(ends.begin(), ends.end(), [](const auto& end) { return status_of(end.get()) == CL_COMPLETE; });
  };
  tenant.cache(
      *memory.reusable_as,
      {reinterpret_cast<uintptr_t>(memory.handle()), std::make_shared<Owned<cl_mem>>(memory.owned),
       [buffer = memory.handle(), size = memory.reusable_as->size] { return clear_buffer(buffer, size); }, is_idle});
}

int32_t handlers::CreateBuffer(Client& client, Request& request) {
  Creation creation(client, request);
  const auto size = request.in.get<size_t>();
  const std::optional<MemoryCache::Class> kind = creation.cache_class(size);
  if (const auto piece = kind ? client.tenant.take_cached(*kind) : std::nullopt) {
    client.bind(creation.id(), Owned<cl_mem>::retained(reinterpret_cast<cl_mem>(piece->handle)));
  } else {
    creation.run(size, driver().clCreateBuffer, driver().clCreateBufferWithProperties, size);
  }
  client.get<cl_mem>(creation.id()).reusable_as = kind;
  return CL_SUCCESS;
}

void before::clEnqueueCopyBuffer(Client& client, size_t size) { client.tenant.record.bytes_moved.add(size); }
void before::clSetContentSizeBufferPoCL(Client& client) { client.stop_reusing_memory(); }
void before::clCreateCommandBufferKHR(Client& client) { client.stop_reusing_memory(); }

int32_t handlers::CreateImage(Client& client, Request& request) {
  Creation creation(client, request);
  auto image = request.in.get<NewImage>();
  image.description.buffer = image.parent ? client.get<cl_mem>(image.parent).handle() : nullptr;
  const size_t host_bytes = creation.has_host_memory() ? ImageLayout::of(image.format, image.description).bytes() : 0;
  return creation.run(host_bytes, driver().clCreateImage, driver().clCreateImageWithProperties, &image.format,
                      &image.description);
}

int32_t handlers::ReleaseMemory(Client& client, Request& request) {
  const auto id = request.in.get<ObjectId>();
  const auto token = request.in.get<Token>();
  auto* memory = client.find<cl_mem>(id);
  // The client is waiting for its end.
  if (memory != nullptr) memory->reusable_as.reset();
  // If the driver destroys it within the release, the client must know that by the time of the reply.
  thread_local std::optional<uint32_t> being_released;
  const auto signal = [&client, poller = client.poller, token, session = std::this_thread::get_id()] {
    if (std::this_thread::get_id() == session && being_released == token.word) return being_released.reset();
    poller->add_task([&client, token] {
      client.watcher().poll_finished();
      client.link->signal(token, CL_SUCCESS);
    });
  };
  const cl_int status = memory != nullptr ? when_destroyed(memory->handle(), signal) : CL_INVALID_MEM_OBJECT;
  being_released = token.word;
  client.release(id);
  const bool is_destroyed = !std::exchange(being_released, std::nullopt);
  if (is_destroyed) client.watcher().poll_finished();
  if (is_destroyed || status != CL_SUCCESS) client.link->signal(token, status);
  return status;
}

}  // namespace calrun::worker::opencl
