// Moves buffers and images off the device. The client knows them by ids, so they can come back as new objects.

#include "daemon/opencl/holdings.h"

#include "protocol/opencl/image_layout.h"
#include "protocol/opencl/info_readers.h"

namespace calrun::worker::opencl {
namespace {

constexpr cl_mem_flags kHiddenFromHost = CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY;

// The host may not read every object, but the device may copy any.
template <class Copy>
void read_through_buffer(cl_command_queue queue, cl_context context, std::span<std::byte> target, const Copy& copy_to) {
  cl_int status = CL_SUCCESS;
  const Owned scratch(driver().clCreateBuffer(context, CL_MEM_READ_WRITE, target.size(), nullptr, &status));
  require_success(status);
  require_success(copy_to(scratch.get()));
  require_success(driver().clEnqueueReadBuffer(queue, scratch.get(), CL_TRUE, 0, target.size(), target.data(), 0,
                                               nullptr, nullptr));
}

ImageLayout tight_layout_of(const Held<cl_mem>& image) {
  Reader origin(*image.origin.arguments);
  origin.get<NewMemory>();
  origin.get_array();
  auto made = origin.get<NewImage>();
  made.description.image_row_pitch = made.description.image_slice_pitch = 0;
  return ImageLayout::of(made.format, made.description);
}

Holding::Read reader_of_image(Client& client, const Held<cl_mem>& image, const NewMemory& order) {
  auto* context = client.get<cl_context>(order.context).handle();
  return
      [queue = client.side_queue(context, nullptr), context, held = image.owned, extent = tight_layout_of(image).extent,
       is_hidden = (order.flags & kHiddenFromHost) != 0](size_t /*offset*/, std::span<std::byte> target) {
        const Triple corner{};
        if (!is_hidden)
          return require_success(driver().clEnqueueReadImage(queue.get(), held.get(), CL_TRUE, corner.data(),
                                                             extent.data(), 0, 0, target.data(), 0, nullptr, nullptr));
        read_through_buffer(queue.get(), context, target, [&](cl_mem scratch) {
          return driver().clEnqueueCopyImageToBuffer(queue.get(), held.get(), scratch, corner.data(), extent.data(), 0,
                                                     0, nullptr, nullptr);
        });
      };
}

// `family` is an object and then its views.
Holding holding_of(Client& client, const std::vector<Held<cl_mem>*>& family, const NewMemory& order) {
  Held<cl_mem>& memory = *family.front();
  const bool is_image = memory.origin.op == static_cast<uint16_t>(Op::kCreateImage);
  memory.is_read_only = (order.flags & CL_MEM_READ_ONLY) != 0;
  const auto release = [family] {
    std::for_each(family.rbegin(), family.rend(), [](Held<cl_mem>* each) { each->owned = {}; });
  };
  const auto restore = [&client, family] {
    for (Held<cl_mem>* each : family)
      require_success(client.replay(each->origin.op, *each->origin.arguments, each->copy.get()));
    // To make its views has not changed it.
    family.front()->copy->is_current = true;
  };
  return {&memory,
          memory.device,
          memory.size,
          is_image ? tight_layout_of(memory).bytes() : memory.size,
          !memory.owned ? nullptr
          : is_image    ? reader_of_image(client, memory, order)
                        : reader_of_buffer(client, memory),
          is_image,
          release,
          restore};
}

}  // namespace

std::optional<NewMemory> order_of(const Held<cl_mem>& memory) {
  const auto op = static_cast<Op>(memory.origin.op);
  if (op != Op::kCreateBuffer && op != Op::kCreateImage) return std::nullopt;
  return Reader(*memory.origin.arguments).get<NewMemory>();
}

Holding::Read reader_of_buffer(Client& client, const Held<cl_mem>& buffer) {
  const auto order = Reader(*buffer.origin.arguments).get<NewMemory>();
  auto* context = client.get<cl_context>(order.context).handle();
  return [queue = client.side_queue(context, nullptr), context, held = buffer.owned,
          is_hidden = (order.flags & kHiddenFromHost) != 0](size_t offset, std::span<std::byte> target) {
    if (!is_hidden)
      return require_success(driver().clEnqueueReadBuffer(queue.get(), held.get(), CL_TRUE, offset, target.size(),
                                                          target.data(), 0, nullptr, nullptr));
    read_through_buffer(queue.get(), context, target, [&](cl_mem scratch) {
      return driver().clEnqueueCopyBuffer(queue.get(), held.get(), scratch, offset, 0, target.size(), 0, nullptr,
                                          nullptr);
    });
  };
}

bool Client::needs_device(uint16_t op) const {
  switch (static_cast<Op>(op)) {
    case Op::kGetDevices:
    case Op::kRelease:
    case Op::kReleaseMemory:
    case Op::kFlush:
    case Op::kFinish:
    case Op::kGetEventStatus:
    case Op::kWatchEvent:
    case Op::kGetEventTimes:
    case Op::clGetPlatformInfo:
    case Op::clGetDeviceInfo:
    case Op::clGetContextInfo:
    case Op::clGetCommandQueueInfo:
    case Op::clGetEventInfo:
    case Op::clGetEventProfilingInfo:
      return false;
    default:
      return true;
  }
}

void Client::watch_work(const std::shared_ptr<WorkWatch>& watch) {
  const auto note = [watch](cl_int status) {
    if (status != CL_SUCCESS) watch->has_failed = true;
  };
  for (const Owned<cl_event>& end : ends_of_released_queues_) {
    poller->add(
        {.query = [end] { return status_of(end.get()) > CL_COMPLETE ? Poller::kPending : status_of(end.get()); },
         .action = note});
  }
  for (const auto& queue : queues_) {
    const bool is_busy =
        queue->has_unmarked_commands || (queue->marker && status_of(queue->marker.get()) > CL_COMPLETE);
    if (!is_busy) {
      queue->activity->finish_through();
    } else if (user_events_.any_failed()) {
      // A marker may no longer wait for all that came before it.
      run_in_background([queue, note, last = serial_] {
        note(driver().clFinish(queue->owned.get()));
        queue->activity->finish_through(last);
      });
    } else {
      try {
        watcher_.watch(submit_marker(queue), {.action = note});
      } catch (const Failure& failure) {
        note(failure.status);
      }
    }
  }
}

Holdings Client::holdings() {
  Holdings found;
  if (!may_reuse_memory_)
    found.obstacle =
        "it has recorded commands, or has tied one buffer to another, and those keep the driver's own objects";
  if (!objects.all(ObjectKey::kRange).empty()) found.staying.insert("SVM and USM");

  std::vector<std::vector<Held<cl_mem>*>> families;
  std::unordered_map<uint64_t, size_t> family_of;
  for (Held<cl_mem>* memory : all_of_type<Held<cl_mem>>(objects)) {
    if (memory->device != nullptr) {
      family_of[memory->key.value] = families.size();
      families.push_back({memory});
    } else if (const auto whole = family_of.find(memory->whole.bits()); whole != family_of.end()) {
      families[family_of[memory->key.value] = size_t{whole->second}].push_back(memory);
    }
  }
  for (const auto& family : families) {
    Held<cl_mem>& memory = *family.front();
    const std::optional<NewMemory> order = order_of(memory);
    if (!order) {
      found.staying.insert("pipes");
    } else if ((order->flags & CL_MEM_USE_HOST_PTR) == 0) {
      found.movable.push_back(holding_of(*this, family, *order));
    } else if (memory.device->facts.kind == policy::DeviceFacts::kCpu) {
      found.movable.push_back({&memory, memory.device, memory.size});
    } else {
      found.staying.insert("objects that use the program's own memory");
    }
  }
  return found;
}

// Drivers do not retain arguments, and may follow them before the next launch sets them.
void Client::note_restored() {
  for (Held<cl_kernel>* kernel : all_of_type<Held<cl_kernel>>(objects)) {
    for (cl_uint index = 0; index < kernel->arguments.size(); ++index) {
      auto& [kind, applied] = kernel->arguments[index];
      Reader in(applied);
      if (in.empty() || kind == ArgumentKind::kSampler || in.get<ArgumentHeader>().content != ArgumentHeader::kObject)
        continue;
      const Held<cl_mem>* memory = find<cl_mem>(in.get<ObjectId>());
      cl_mem handle = memory != nullptr ? memory->handle() : nullptr;
      if (handle != nullptr && driver().clSetKernelArg(kernel->handle(), index, sizeof(cl_mem), &handle) != CL_SUCCESS)
        applied.clear();
    }
  }
}

cl_int Client::replay(uint16_t op, Bytes arguments, const HostCopy* contents) {
  Writer answer;
  Request request(op, arguments, answer, *segments_, {});
  request.is_replayed = true;
  cl_int status = CL_SUCCESS;
  const auto run = [&](std::optional<std::span<std::byte>> pages) {
    const auto outer = std::exchange(replayed_contents_, pages);
    try {
      status = handle_and_note(request);
    } catch (const Failure& failure) {
      status = failure.status;
    }
    replayed_contents_ = outer;
  };
  contents != nullptr ? contents->open(HostCopy::kRead, 0, contents->size, run) : run(std::nullopt);
  return status;
}

}  // namespace calrun::worker::opencl
