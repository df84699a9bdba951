#include <algorithm>
#include <thread>

#include <sys/mman.h>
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

// Pages that cost nothing until they are written. Null if there is no room for them, and then none for the object.
std::shared_ptr<void> zero_pages(size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  return {pages, [size](void* start) { munmap(start, size); }};
}

// An upper bound, for an image that has storage of its own. 0 for any other, and if the driver is to reject it.
size_t most_bytes_of(const cl_image_desc& image) {
  constexpr cl_image_format kWidest{CL_RGBA, CL_FLOAT};
  try {
    return image.buffer == nullptr && image.image_row_pitch == 0 && image.image_slice_pitch == 0
               ? ImageLayout::of(kWidest, image).bytes()
               : 0;
  } catch (const Failure&) {
    return 0;
  }
}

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

Block host_memory_of(Client& client, Request& request, const NewMemory& order) {
  // It stays mapped for as long as the command runs.
  if (const auto& contents = client.replayed_contents())
    return {std::shared_ptr<void>(&client, [](void* /*client*/) {}), *contents};
  if (order.address == 0) return request.segments.resolve(order.host);
  auto* start = reinterpret_cast<std::byte*>(order.address);
  const Range& range = client.check_svm(start);
  return {range.state, {start, range.start + range.size - order.address}};
}

// The part that buffers and images have in common.
class Creation {
 public:
  Creation(Client& client, Request& request)
      : client_(client),
        order_(request.in.get<NewMemory>()),
        properties_(Call(client, request).get_properties<cl_mem_properties>()),
        host_(host_memory_of(client, request, order_)) {
    if (client.replayed_contents()) order_.flags |= CL_MEM_COPY_HOST_PTR;
  }

  // For a buffer that has nothing to it but its size and access flags.
  std::optional<MemoryCache::Class> cache_class(size_t size) const {
    constexpr cl_mem_flags kAccess = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY | CL_MEM_HOST_READ_ONLY |
                                     CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;
    // A smaller one is made sooner than it is known to be idle.
    constexpr size_t kSmallest = size_t{64} << 10;
    if (size < kSmallest || !client_.tenant.worker.cache.wants(size) || (order_.flags & ~kAccess) != 0 ||
        order_.with_properties != 0 || has_host_memory())
      return std::nullopt;
    auto* context = client_.get<cl_context>(order_.context).handle();
    if (!client_.driver_state.is_shared(context)) return std::nullopt;
    return MemoryCache::Class{
        &client_.shared_device(context), size, {reinterpret_cast<uintptr_t>(context), order_.flags}};
  }

  ObjectId id() const { return order_.id; }
  bool has_host_memory() const { return host_.segment != nullptr; }

  // `bytes` is what the driver would read of host memory. `rest` is what either function takes between the flags and
  // the
  // host pointer.
  template <class Plain, class WithProperties, class... Rest>
  cl_int run(size_t bytes, Plain plain, WithProperties with_properties, Rest... rest) {
    if (has_host_memory() && host_.bytes.size() < bytes) throw ProtocolError("initial data is too short");
    auto* context = client_.get<cl_context>(order_.context).handle();
    SharedDevice& device = client_.shared_device(context);
    constexpr bool kIsBuffer = sizeof...(Rest) == 1;
    const Clearing clearing = clearing_for(device, bytes, kIsBuffer);
    if (clearing == Clearing::kByFill) BlockingCalls::require_own_thread();
    // The size of an image is not known yet, and memory that is returning has its room.
    if (kIsBuffer && order_.address == 0 && client_.find<cl_mem>(order_.id) == nullptr)
      client_.make_room(device, bytes, CL_MEM_OBJECT_ALLOCATION_FAILURE);
    static const std::vector<std::byte> few_zeros(kLargestCopied);
    void* host = has_host_memory() ? host_.bytes.data() : nullptr;
    std::shared_ptr<void> zeros;
    if (clearing == Clearing::kByCopy || clearing == Clearing::kByStorage) {
      if (bytes > kLargestCopied) zeros = zero_pages(bytes);
      host = bytes > kLargestCopied ? zeros.get() : const_cast<std::byte*>(few_zeros.data());
    }
    const cl_mem_flags flags = order_.flags | (has_host_memory() || host == nullptr ? 0
                                               : clearing == Clearing::kByCopy      ? CL_MEM_COPY_HOST_PTR
                                                                                    : CL_MEM_USE_HOST_PTR);
    Owned<cl_mem> memory;
    require_success(client_.with_all_memory([&] {
      cl_int status = CL_SUCCESS;
      memory = Owned(order_.with_properties != 0 ? with_properties(context, properties_, flags, rest..., host, &status)
                                                 : plain(context, flags, rest..., host, &status));
      return status;
    }));
    if (clearing == Clearing::kByStorage) require_success(when_destroyed(memory.get(), [zeros] {}));
    if ((order_.flags & CL_MEM_USE_HOST_PTR) != 0) {
      require_success(when_destroyed(memory.get(), [keep = host_]() mutable {
        // The end of SVM or USM calls the driver, which a callback must not.
        if (keep.segment.use_count() == 1) run_in_background([last = std::move(keep)] {});
      }));
    }
    client_.bind(order_.id, memory);
    if (clearing != Clearing::kByFill || blocking([&] { return clear_buffer(memory.get(), bytes); })) return CL_SUCCESS;
    client_.release(order_.id);
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  }

 private:
  // The driver may give out what another client has freed. A fill could wait behind that one's kernels, so it is only
  // for where a copy would cross the bus.
  enum class Clearing { kNone, kByCopy, kByStorage, kByFill };
  static constexpr size_t kLargestCopied = size_t{128} << 10;

  Clearing clearing_for(const SharedDevice& device, size_t bytes, bool is_buffer) const {
    if (has_host_memory() || bytes == 0 || (order_.flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) != 0)
      return Clearing::kNone;
    if (!is_buffer || bytes <= kLargestCopied || (order_.flags & CL_MEM_ALLOC_HOST_PTR) != 0) return Clearing::kByCopy;
    return device.facts.kind == policy::DeviceFacts::kCpu ? Clearing::kByStorage
           : bytes <= 16 * kLargestCopied                 ? Clearing::kByCopy
                                                          : Clearing::kByFill;
  }

  Client& client_;
  NewMemory order_;
  Array<cl_mem_properties> properties_;
  Block host_;
};

}  // namespace

void Client::bind(ObjectId id, Owned<cl_mem> memory) {
  if (auto* suspended = find<cl_mem>(id); suspended != nullptr && !suspended->owned) {
    suspended->owned = std::move(memory);
    return;
  }
  const auto query = driver().clGetMemObjectInfo;
  auto held = std::make_shared<Held<cl_mem>>(std::move(memory));
  cl_mem made = held->handle();
  if (info<cl_mem>(query, made, CL_MEM_ASSOCIATED_MEMOBJECT) != nullptr) {
    held->whole = last_changed_;
  } else if (objects.range_at(info<uintptr_t>(query, made, CL_MEM_HOST_PTR)) == nullptr) {
    held->device = &shared_device(info<cl_context>(query, made, CL_MEM_CONTEXT));
    held->size = info<size_t>(query, made, CL_MEM_SIZE);
    held->charge = charge(*held->device, held->size, CL_MEM_OBJECT_ALLOCATION_FAILURE);
  }
  add(id, std::move(held));
}

// Nothing says which commands use it, so it is idle once all that the client has queued so far is complete.
bool Client::offer_to_cache(const Held<cl_mem>& memory) {
  constexpr size_t kMostQueues = 16;
  if (!memory.reusable_as || !may_reuse_memory_ || queues_.size() > kMostQueues || may_hold_commands() ||
      user_events_.any_failed())
    return false;
  std::vector<Owned<cl_event>> ends = ends_of_released_queues_;
  try {
    for (const auto& queue : queues_) {
      if (queue->has_unmarked_commands) submit_marker(queue);
      if (queue->marker) ends.push_back(queue->marker);
    }
  } catch (const Failure&) {
    return false;
  }
  const auto is_idle = [ends = std::move(ends)] {
    return std::all_of(ends.begin(), ends.end(), [](const auto& end) { return status_of(end.get()) == CL_COMPLETE; });
  };
  // What the cache holds is nobody's, so it must be there to be had.
  if (tenant.is_limited() && !is_idle()) return false;
  tenant.cache(
      *memory.reusable_as,
      {reinterpret_cast<uintptr_t>(memory.handle()), std::make_shared<Owned<cl_mem>>(memory.owned),
       [buffer = memory.handle(), size = memory.reusable_as->size] { return clear_buffer(buffer, size); }, is_idle});
  return true;
}

void Client::let_go_of(Held<cl_mem>& memory) {
  if (!memory.suspended && !offer_to_cache(memory) && memory.charge)
    when_destroyed(memory.handle(), [charge = until_returned(std::move(memory.charge))] {});
}

int32_t handlers::CreateBuffer(Client& client, Request& request) {
  Creation creation(client, request);
  const auto size = request.in.get<size_t>();
  return client.create(creation.id(), request, [&] {
    const std::optional<MemoryCache::Class> kind = creation.cache_class(size);
    if (const auto piece = kind ? client.tenant.take_cached(*kind) : std::nullopt) {
      client.bind(creation.id(), Owned<cl_mem>::retained(reinterpret_cast<cl_mem>(piece->handle)));
    } else {
      require_success(creation.run(size, driver().clCreateBuffer, driver().clCreateBufferWithProperties, size));
    }
    client.get<cl_mem>(creation.id()).reusable_as = kind;
    return CL_SUCCESS;
  });
}

void before::clEnqueueCopyBuffer(Client& client, size_t size) { client.tenant.record.bytes_moved.add(size); }
void before::clSetContentSizeBufferPoCL(Client& client) { client.stop_reusing_memory(); }
void before::clCreateCommandBufferKHR(Client& client) { client.stop_reusing_memory(); }

int32_t handlers::CreateImage(Client& client, Request& request) {
  Creation creation(client, request);
  auto image = request.in.get<NewImage>();
  image.description.buffer = image.parent ? client.get<cl_mem>(image.parent).handle() : nullptr;
  if (client.replayed_contents()) image.description.image_row_pitch = image.description.image_slice_pitch = 0;
  const size_t host_bytes = creation.has_host_memory() ? ImageLayout::of(image.format, image.description).bytes()
                                                       : most_bytes_of(image.description);
  return creation.run(host_bytes, driver().clCreateImage, driver().clCreateImageWithProperties, &image.format,
                      &image.description);
}

int32_t handlers::ReleaseMemory(Client& client, Request& request) {
  const auto id = request.in.get<ObjectId>();
  const auto token = request.in.get<Token>();
  auto* memory = client.find<cl_mem>(id);
  if (memory != nullptr && !memory->owned) {
    client.release(id);
    client.link->signal(token, CL_SUCCESS);
    return CL_SUCCESS;
  }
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
