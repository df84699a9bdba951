#include <thread>

#include "daemon/opencl/forms.h"
#include "protocol/log.h"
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

  bool has_host_memory() const { return host_.segment != nullptr; }

  // `rest` is what either function takes between the flags and the host pointer.
  template <class Plain, class WithProperties, class... Rest>
  cl_int run(size_t host_bytes, Plain plain, WithProperties with_properties, Rest... rest) {
    if (has_host_memory() && host_.bytes.size() < host_bytes) throw ProtocolError("initial data is too short");
    auto* context = client_.get<cl_context>(order_.context).handle();
    void* host = host_.bytes.data();
    cl_int status = CL_SUCCESS;
    Owned memory(order_.with_properties != 0
                     ? with_properties(context, properties_, order_.flags, rest..., host, &status)
                     : plain(context, order_.flags, rest..., host, &status));
    require_success(status);
    if ((order_.flags & CL_MEM_USE_HOST_PTR) != 0) require_success(when_destroyed(memory.get(), [keep = host_] {}));
    client_.bind(order_.name, std::move(memory));
    return CL_SUCCESS;
  }

 private:
  Client& client_;
  NewMemory order_;
  Array<cl_mem_properties> properties_;
  Block host_;
};

}  // namespace

int32_t handlers::on_create_buffer(Client& client, Request& request) {
  Creation creation(client, request);
  const auto size = request.in.get<size_t>();
  return creation.run(size, driver().clCreateBuffer, driver().clCreateBufferWithProperties, size);
}

int32_t handlers::on_create_image(Client& client, Request& request) {
  Creation creation(client, request);
  auto image = request.in.get<NewImage>();
  image.description.buffer = image.parent ? client.get<cl_mem>(image.parent).handle() : nullptr;
  const size_t host_bytes = creation.has_host_memory() ? ImageLayout::of(image.format, image.description).bytes() : 0;
  return creation.run(host_bytes, driver().clCreateImage, driver().clCreateImageWithProperties, &image.format,
                      &image.description);
}

int32_t handlers::on_release_memory(Client& client, Request& request) {
  const auto name = request.in.get<Name>();
  const auto ticket = request.in.get<Ticket>();
  const auto* memory = client.find<cl_mem>(name);
  // If the driver destroys it within the release, the client must know that by the time of the reply.
  thread_local std::optional<uint32_t> being_released;
  const auto pay = [watcher = client.watcher().shared_from_this(), ticket, session = std::this_thread::get_id()] {
    if (std::this_thread::get_id() == session && being_released == ticket.word) return being_released.reset();
    watcher->pay_after_finished(ticket);
  };
  const cl_int status = memory != nullptr ? when_destroyed(memory->handle(), pay) : CL_INVALID_MEM_OBJECT;
  being_released = ticket.word;
  client.release(name);
  const bool is_destroyed = !std::exchange(being_released, std::nullopt);
  if (is_destroyed) client.watcher().pay_finished();
  if (is_destroyed || status != CL_SUCCESS) client.link().pay(ticket, status);
  return status;
}

}  // namespace calrun::worker::opencl
