// Queues reads and writes between staging and the device. See TransferPlan for the protocol.

#include "daemon/opencl/forms.h"
#include "protocol/opencl/image_layout.h"
#include "protocol/transfer_plan.h"
#include "protocol/uncached_copy.h"

namespace calrun::worker::opencl {
namespace {

using Geometry = DeviceRegion::Geometry;

// Whether a native kernel in this queue may write the first `extent` bytes of the object, at no cost but the copy.
bool is_writable_natively(const Queue& queue, cl_mem memory, size_t extent) {
  if (queue.device.facts.kind != policy::DeviceFacts::kCpu) return false;
  const Driver& cl = driver();
  auto* device = info<cl_device_id>(cl.clGetCommandQueueInfo, queue.owned.get(), CL_QUEUE_DEVICE);
  const auto abilities =
      info<cl_device_exec_capabilities>(cl.clGetDeviceInfo, device, CL_DEVICE_EXECUTION_CAPABILITIES);
  // Not a sub-buffer: PoCL 3.1 gives a native kernel no valid address for one.
  return (abilities & CL_EXEC_NATIVE_KERNEL) != 0 &&
         info<cl_mem_object_type>(cl.clGetMemObjectInfo, memory, CL_MEM_TYPE) == CL_MEM_OBJECT_BUFFER &&
         info<cl_mem>(cl.clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT) == nullptr &&
         (info<cl_mem_flags>(cl.clGetMemObjectInfo, memory, CL_MEM_FLAGS) & CL_MEM_READ_ONLY) == 0 &&
         extent <= info<size_t>(cl.clGetMemObjectInfo, memory, CL_MEM_SIZE);
}

// A native kernel's arguments. The driver replaces the buffer's handle with its address.
struct NativeWrite {
  void* buffer;
  size_t offset;
  const std::byte* source;
  size_t size;

  static void run(void* arguments) {
    const auto& write = *static_cast<const NativeWrite*>(arguments);
    copy_past_caches(static_cast<std::byte*>(write.buffer) + write.offset, write.source, write.size);
  }
};

class Transfer {
 public:
  Transfer(Client& client, Request& request)
      : client_(client),
        call_(client, request),
        region_(request.in.get<DeviceRegion>()),
        first_event_(request.in.get<Name>()),
        plan_(request.in.get<TransferPlan>()),
        tickets_(request.in.get_array<Ticket>()),
        window_(request.segments.resolve(plan_.window)),
        ready_owed_(plan_.ready) {
    const uint64_t chunks =
        plan_.size <= plan_.chunk_size ? 1 : (plan_.size - 1) / std::max<uint64_t>(plan_.chunk_size, 1) + 1;
    if (tickets_.size() != chunks || plan_.slots == 0 || plan_.chunk_size > window_.bytes.size() / plan_.slots ||
        (chunks > 1 && (plan_.chunk_size == 0 || !region_.is_linear()))) {
      throw ProtocolError("a transfer's plan does not add up");
    }
  }

  cl_int run(bool posted) {
    try {
      enqueue_all();
      client_.tenant().record.bytes_moved.add(plan_.size);
      return CL_SUCCESS;
    } catch (const Failure& failure) {
      // A blocked caller wakes at its ticket, and must find the cause there already.
      if (posted) client_.link().defer_error(Api::kOpenCl, static_cast<uint16_t>(Op::kTransfer), failure.status);
      give_up(failure.status);
      return posted ? CL_SUCCESS : failure.status;
    }
  }

 private:
  void enqueue_all() {
    const std::shared_ptr<const Queue>& queue = call_.queue();
    auto* memory = region_.geometry == Geometry::kSvm ? nullptr : client_.get<cl_mem>(region_.memory).handle();
    check_size(memory);
    writes_past_caches_ = plan_.direction == Direction::kToDevice && plan_.size >= kTooLargeToCache &&
                          region_.geometry == Geometry::kLinear &&
                          is_writable_natively(*queue, memory, checked_sum(region_.origin[0], plan_.size));
    const WaitList given = call_.wait_list();
    // The gates come first, so that every command that could fail with them is sheltered.
    std::vector<cl_event> gates(plan_.is_gated(tickets_.size() - 1) ? tickets_.size() : 0);
    for (size_t chunk = 0; chunk < gates.size(); ++chunk) {
      if (plan_.is_gated(chunk)) gates[chunk] = client_.user_events().add_gate(plan_.id, queue->context);
    }
    if (plan_.ready) client_.watcher().watch(call_.placeholder(true), {std::exchange(ready_owed_, {})});

    for (; queued_ < tickets_.size(); ++queued_) {
      // A gate opens only after the application's events, so it stands for them. Both together would not do: Intel's
      // CPU runtime crashes when two user events that one command waits for fail.
      WaitList waits = plan_.is_gated(queued_) ? WaitList{gates[queued_]} : given;
      if (queue->lane == 0 && last_.event) waits.push_back(last_.event.get());
      last_ = client_.submit(queue, true,
                             [&](cl_event* event) { return enqueue(queue->owned.get(), memory, waits, event); });
      client_.watcher().watch(last_, {tickets_[queued_], CL_COMPLETE, window_});
      if (queued_ == 0 && first_event_) client_.bind(first_event_, last_);
    }
    require_success(driver().clFlush(queue->owned.get()));
    call_.finish(last_);
  }

  // The driver must not reach beyond the window.
  void check_size(cl_mem memory) const {
    if (region_.geometry == Geometry::kSvm) client_.check_svm(reinterpret_cast<void*>(region_.origin[0]), plan_.size);
    if (region_.is_linear()) return;
    const bool is_image = region_.geometry != Geometry::kRectangle;
    const size_t unit = is_image ? info<size_t>(driver().clGetImageInfo, memory, CL_IMAGE_ELEMENT_SIZE) : 1;
    require(checked_product(volume_of(region_.extent), unit) == plan_.size, CL_INVALID_VALUE);
  }

  cl_int enqueue(cl_command_queue queue, cl_mem memory, const WaitList& waits, cl_event* event) const {
    const Driver& cl = driver();
    std::byte* host = window_.bytes.data() + plan_.slot_of(queued_);
    const auto count = static_cast<cl_uint>(waits.size());
    const auto either = [&](auto read, auto write, auto... where) {
      return plan_.direction == Direction::kToHost
                 ? read(queue, memory, CL_FALSE, where..., host, count, Enqueue::pointer_to(waits), event)
                 : write(queue, memory, CL_FALSE, where..., host, count, Enqueue::pointer_to(waits), event);
    };
    constexpr size_t kTight = 0;
    const Triple corner{};
    switch (region_.geometry) {
      case Geometry::kLinear:
        // The first and the last stay the driver's, for its verdict and for the event's type.
        if (writes_past_caches_ && queued_ != 0 && queued_ + 1 != tickets_.size()) {
          NativeWrite write{memory, region_.origin[0] + plan_.start_of(queued_), host, plan_.size_of(queued_)};
          const void* handle_at = &write.buffer;
          return cl.clEnqueueNativeKernel(queue, NativeWrite::run, &write, sizeof write, 1, &memory, &handle_at, count,
                                          Enqueue::pointer_to(waits), event);
        }
        return either(cl.clEnqueueReadBuffer, cl.clEnqueueWriteBuffer, region_.origin[0] + plan_.start_of(queued_),
                      plan_.size_of(queued_));
      case Geometry::kSvm: {
        auto* device = reinterpret_cast<std::byte*>(region_.origin[0] + plan_.start_of(queued_));
        if (plan_.direction == Direction::kToHost) std::swap(device, host);
        return cl.clEnqueueSVMMemcpy(queue, CL_FALSE, device, host, plan_.size_of(queued_), count,
                                     Enqueue::pointer_to(waits), event);
      }
      case Geometry::kRectangle:
        return either(cl.clEnqueueReadBufferRect, cl.clEnqueueWriteBufferRect, region_.origin.data(), corner.data(),
                      region_.extent.data(), region_.row_pitch, region_.slice_pitch, kTight, kTight);
      default:
        return either(cl.clEnqueueReadImage, cl.clEnqueueWriteImage, region_.origin.data(), region_.extent.data(),
                      kTight, kTight);
    }
  }

  void give_up(cl_int error) {
    client_.link().pay(ready_owed_, error);
    client_.user_events().open_gate(plan_.id, error);
    for (const Ticket ticket : tickets_.subspan(queued_)) {
      // The window is in use for as long as chunks that the driver took are running.
      if (last_.event) {
        client_.watcher().watch(last_, {ticket, CL_COMPLETE, {}, error});
      } else {
        client_.link().pay(ticket, error);
      }
    }
  }

  Client& client_;
  Enqueue call_;
  DeviceRegion region_;
  Name first_event_;
  TransferPlan plan_;
  std::span<const Ticket> tickets_;
  Block window_;
  Ticket ready_owed_;
  bool writes_past_caches_ = false;
  size_t queued_ = 0;
  Command last_;
};

}  // namespace

int32_t handlers::on_transfer(Client& client, Request& request) {
  Transfer transfer(client, request);
  if (request.in.get<cl_bool>() != CL_FALSE) client.tenant().record.waits.add();
  return transfer.run(!request.reply.ticket);
}

int32_t handlers::on_open_gate(Client& client, Request& request) {
  const auto opening = request.in.get<GateOpening>();
  client.user_events().open_gate(opening.transfer, static_cast<cl_int>(opening.status));
  if (opening.status < 0) client.watcher().pay_failed();
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
