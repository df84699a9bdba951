// Describes a client by the commands that made its objects, and carries those out again in another worker.

#include "daemon/opencl/holdings.h"
#include "generated/opencl/handlers.h"
#include "protocol/base/text.h"
#include "protocol/ipc/fields.h"
#include "protocol/opencl/info_readers.h"

namespace calrun::worker::opencl {
namespace {

// Listing more would keep a client that wakes waiting.
constexpr size_t kMostObjectsCopied = size_t{1} << 16;
constexpr size_t kMostStepsOfObject = 256;
constexpr size_t kBytesInDigestedPart = size_t{1} << 20;

// A command of the description. Its arguments follow.
struct RecordedStep {
  uint64_t op;
  int64_t status;
  // Of the memory object that it makes, in the host file. None if the size is 0.
  uint64_t copy_offset;
  uint64_t copy_size;
};

// The client's pages that an object has as its storage. They outlive the worker, but its kernels can write to them.
struct SharedPages {
  BlockRef place;
  std::shared_ptr<Descriptor> file;
  // Unless the driver is known to use them in place.
  Holding::Read read;
};

// By the file: to look at pages that nobody has touched would make them take memory.
uint64_t digest_of(const SharedPages& pages, const std::atomic<bool>& is_cancelled) {
  uint64_t digest = 0;
  std::vector<std::byte> part;
  std::vector<std::byte> drivers;
  for (size_t start = 0; start < pages.place.size && !is_cancelled; start += part.size()) {
    part.resize(std::min(kBytesInDigestedPart, pages.place.size - start));
    if (!pages.file || pread(pages.file->get(), part.data(), part.size(),
                             static_cast<off_t>(pages.place.offset + start)) != std::ssize(part))
      throw Error("memory that it shares with kernels cannot be read");
    if (pages.read) {
      drivers.resize(part.size());
      pages.read(start, drivers);
      if (std::memcmp(drivers.data(), part.data(), part.size()) != 0)
        throw Error("it has a buffer on its own memory, and the device's contents differ");
    }
    digest = 31 * digest + std::hash<std::string_view>()({reinterpret_cast<const char*>(part.data()), part.size()});
  }
  return digest;
}

// Whether a SPIR-V module declares a variable in global memory.
bool declares_variables(Bytes module) {
  constexpr uint32_t kMagic = 0x07230203;
  constexpr uint32_t kVariable = 59;
  constexpr uint32_t kCrossWorkgroup = 5;
  constexpr size_t kHeaderWords = 5;
  const std::span words(reinterpret_cast<const uint32_t*>(module.data()), module.size() / sizeof(uint32_t));
  if (words.empty() || words[0] != kMagic) return true;
  for (size_t at = kHeaderWords; at + 3 < words.size(); at += std::max(words[at] >> 16, 1U)) {
    if ((words[at] & UINT16_MAX) == kVariable && words[at + 3] == kCrossWorkgroup) return true;
  }
  return false;
}

// Every word that could be an id counts as one: a false one only makes the history longer.
void add_to_history(ObjectTable& objects, const Request& request, cl_int status) {
  const auto op = static_cast<Op>(request.op);
  std::set<Built*> named;
  Built* subject = nullptr;
  for (Reader words(request.arguments); words.rest().size() >= sizeof(ObjectId);) {
    auto* built = dynamic_cast<Built*>(objects.find(key_of(words.get<ObjectId>())));
    if (built != nullptr && (op == Op::kLinkProgram ? built->origin.arguments == request.storage : subject == nullptr))
      subject = built;
    if (built != nullptr) named.insert(built);
    if (op != Op::kCompileProgram && op != Op::kLinkProgram && op != Op::clCloneKernel) break;
  }
  if (subject == nullptr) return;
  for (const Built* input : named) {
    if (input == subject) continue;
    subject->history.push_back({input->origin, CL_SUCCESS});
    subject->history.insert(subject->history.end(), input->history.begin(), input->history.end());
    if (input->obstacle != nullptr) subject->obstacle = input->obstacle;
  }
  const bool is_origin = op == Op::kLinkProgram || op == Op::clCloneKernel;
  subject->history.push_back({is_origin ? subject->origin : objects.note_command(), status});
  if (subject->history.size() <= kMostStepsOfObject) return;
  subject->history.clear();
  subject->obstacle = "it has changed a program or a kernel too often";
}

const char* obstacle_in(const Object& object) {
  if (const auto* built = dynamic_cast<const Built*>(&object)) {
    if (built->obstacle != nullptr || object.origin.op != static_cast<uint16_t>(Op::clCreateProgramWithIL))
      return built->obstacle;
    Reader origin(*object.origin.arguments);
    origin.get<std::array<ObjectId, 2>>();
    // Its length comes first.
    origin.get<size_t>();
    return declares_variables(origin.get_array()) ? kHasVariables : nullptr;
  }
  if (typeid(object) == typeid(Unmade)) return "it has an object whose making has failed";
  const auto* memory = dynamic_cast<const Held<cl_mem>*>(&object);
  if (memory == nullptr || memory->device == nullptr) return nullptr;
  const std::optional<NewMemory> order = order_of(*memory);
  if (!order) return "it has a pipe, which no call can read";
  const bool is_image = object.origin.op == static_cast<uint16_t>(Op::kCreateImage);
  return is_image && (order->flags & CL_MEM_USE_HOST_PTR) != 0 ? "it has an image on its own memory" : nullptr;
}

struct KeptEvent {
  uint64_t id;
  Owned<cl_event> event;
  std::shared_ptr<EventAnswers> answers;
};

EventAnswers answers_of(cl_event event) {
  if (status_of(event) != CL_COMPLETE) throw Error("it has an event that has failed");
  EventAnswers answers = {
      {CL_EVENT_COMMAND_TYPE, info_array<std::byte>(driver().clGetEventInfo, event, CL_EVENT_COMMAND_TYPE)}};
  for (cl_uint name = CL_PROFILING_COMMAND_QUEUED; name <= CL_PROFILING_COMMAND_COMPLETE; ++name) {
    std::vector<std::byte> time(sizeof(cl_ulong));
    if (driver().clGetEventProfilingInfo(event, name, time.size(), time.data(), nullptr) == CL_SUCCESS)
      answers[name] = time;
  }
  return answers;
}

void describe_event(Writer& out, const KeptEvent& kept, const std::map<cl_context, uint64_t>& contexts) {
  out.put(kept.id);
  if (!kept.event) return out.put(ObjectId());
  out.put(contexts.at(info<cl_context>(driver().clGetEventInfo, kept.event.get(), CL_EVENT_CONTEXT)));
  for (const auto& [name, answer] : kept.answers ? *kept.answers : answers_of(kept.event.get())) put(out, name, answer);
  out.put(cl_uint{0});
}

// A user event that is set stands in for it.
void rebuild_event(Client& client, Reader& in) {
  const auto id = in.get<ObjectId>();
  const auto context = in.get<ObjectId>();
  if (!context) return client.bind(id, Command());
  const Owned<cl_event> event = client.user_events().create(client.get<cl_context>(context).handle());
  require_success(client.user_events().set(event.get(), CL_COMPLETE));
  client.bind(id, Command{event, nullptr, {}});
  const auto answers = client.get<cl_event>(id).answers = std::make_shared<EventAnswers>();
  while (const auto name = in.get<cl_uint>()) {
    const Bytes answer = in.get_array();
    (*answers)[name].assign(answer.begin(), answer.end());
  }
}

// False if the driver is to answer.
bool answer_for_former_event(const Client& client, Request& request) {
  Reader in(request.arguments);
  const auto* event = client.find<cl_event>(in.get<ObjectId>());
  const auto name = in.get<cl_uint>();
  const bool is_of_its_kind =
      (name == CL_EVENT_COMMAND_TYPE) == (request.op == static_cast<uint16_t>(Op::clGetEventInfo));
  if (event == nullptr || !event->answers || !event->answers->contains(name) || !is_of_its_kind) return false;
  request.out.put_array(event->answers->at(name));
  return true;
}

}  // namespace

int32_t Client::handle_and_note(Request& request) {
  switch (static_cast<Op>(request.op)) {
    case Op::kBuildProgram:
    case Op::kCompileProgram:
    case Op::kLinkProgram:
    case Op::clSetProgramSpecializationConstant:
    case Op::clCloneKernel:
    case Op::clSetKernelExecInfo: {
      const cl_int status = handle(*this, request);
      add_to_history(objects, request, status);
      return status;
    }
    case Op::clGetEventInfo:
    case Op::clGetEventProfilingInfo:
      if (answer_for_former_event(*this, request)) return CL_SUCCESS;
      [[fallthrough]];
    default:
      return handle(*this, request);
  }
}

std::string Client::obstacle_to_rebuilding() {
  if (objects.size() > kMostObjectsCopied) return text("it has over {} objects", kMostObjectsCopied);
  if (!objects.all(ObjectKey::kRange).empty() || !reserved_svm_.empty())
    return "it uses SVM or USM, whose addresses are its worker's";
  if (!may_reuse_memory_) return "it has recorded commands, or has tied one buffer to another";
  if (may_have_undelivered_reads && link->layout().host_copies.top != 0) return "it has yet to wait for a read";
  for (const Object* object : objects.all(key_of({}).kind)) {
    if (const char* obstacle = obstacle_in(*object)) return obstacle;
  }
  return {};
}

ApiSession::Description Client::describe(const Segments& segments) {
  struct Step : Built::Step {
    std::shared_ptr<HostCopy> copy;
  };
  std::map<uint64_t, Step> steps;
  std::vector<uint64_t> live;
  std::vector<SharedPages> pages;
  std::vector<KeptEvent> events;
  std::map<cl_context, uint64_t> contexts;
  for (const Object* object : all_of_type<Object>(objects)) {
    if (const auto* event = dynamic_cast<const Held<cl_event>*>(object)) {
      events.push_back({object->key.value, event->command.event, event->answers});
      continue;
    }
    live.push_back(object->key.value);
    steps.insert({object->serial, {{object->origin, CL_SUCCESS}, object->copy}});
    if (const auto* built = dynamic_cast<const Built*>(object)) {
      for (const Built::Step& step : built->history) {
        const auto [known, is_new] = steps.insert({step.command.serial, {step, nullptr}});
        if (step.status != CL_SUCCESS) known->second.status = step.status;
      }
    } else if (const auto* context = dynamic_cast<const Held<cl_context>*>(object)) {
      contexts.emplace(context->handle(), object->key.value);
    } else if (const auto* memory = dynamic_cast<const Held<cl_mem>*>(object);
               memory != nullptr && memory->device != nullptr && !memory->copy) {
      BlockRef place = order_of(*memory).value_or(NewMemory()).host;
      place.size = memory->size;
      const bool is_in_place =
          memory->device->facts.kind == policy::DeviceFacts::kCpu && place.offset % getpagesize() == 0;
      pages.push_back(
          {place, segments.kept_files().at(place.segment), is_in_place ? nullptr : reader_of_buffer(*this, *memory)});
    }
  }

  return [=, devices = tenant.admitted_devices()](Writer& out, const std::atomic<bool>& is_cancelled) {
    put(out, devices, pages.size());
    for (const SharedPages& each : pages) {
      out.put(each.place);
      out.put(digest_of(each, is_cancelled));
    }
    // One command may have made several objects.
    std::set<const void*> seen;
    for (const auto& [serial, step] : steps) {
      if (!seen.insert(step.command.arguments.get()).second) continue;
      out.put(uint64_t{1});
      out.put(RecordedStep{step.command.op, step.status, step.copy ? step.copy->offset : 0,
                           step.copy ? step.copy->size : 0});
      out.put_array(*step.command.arguments);
    }
    put(out, uint64_t{0}, live);
    for (const KeptEvent& event : events) describe_event(out, event, contexts);
  };
}

void Client::rebuild(Reader& description, Segments& segments, HostCopies& copies) {
  segments_ = &segments;
  tenant.keep_to(description.get<uint64_t>());
  for (auto left = description.get<size_t>(); left != 0; --left) {
    const auto place = description.get<BlockRef>();
    if (digest_of({place, segments.kept_files().at(place.segment), nullptr}, std::atomic(false)) !=
        description.get<uint64_t>())
      throw Error("memory that it shares with kernels has changed since it was copied");
  }
  std::vector<std::shared_ptr<HostCopy>> contents;
  while (description.get<uint64_t>() != 0) {
    const auto step = description.get<RecordedStep>();
    const Bytes arguments = description.get_array();
    const auto copy =
        step.copy_size != 0 ? contents.emplace_back(copies.find(step.copy_offset, step.copy_size)) : nullptr;
    const cl_int status = replay(static_cast<uint16_t>(step.op), arguments, copy.get());
    if (status != step.status) throw Error(text("{} now gives status {}", kOpNames.at(step.op), status));
    if (copy) find<cl_mem>(Reader(arguments).get<NewMemory>().id)->copy = copy;
  }
  // To make their views has not changed them.
  for (const auto& copy : contents) copy->is_current = true;

  const auto listed = description.get_array<uint64_t>();
  std::set<uint64_t> live(listed.begin(), listed.end());
  for (const Object* object : all_of_type<Object>(objects)) {
    if (live.erase(object->key.value) == 0) release(std::bit_cast<ObjectId>(object->key.value));
  }
  if (!live.empty()) throw Error("the driver no longer has all of its devices");
  while (!description.empty()) rebuild_event(*this, description);
}

}  // namespace calrun::worker::opencl
