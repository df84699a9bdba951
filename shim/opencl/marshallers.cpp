#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

cl_command_type type_of(Op op) {
  switch (op) {
    case Op::kLaunch:
      return CL_COMMAND_NDRANGE_KERNEL;
    case Op::kRunCommandBuffer:
      return CL_COMMAND_COMMAND_BUFFER_KHR;
    case Op::clEnqueueBarrierWithWaitList:
      return CL_COMMAND_BARRIER;
    case Op::clEnqueueMigrateMemObjects:
      return CL_COMMAND_MIGRATE_MEM_OBJECTS;
    case Op::clEnqueueFillBuffer:
      return CL_COMMAND_FILL_BUFFER;
    case Op::clEnqueueFillImage:
      return CL_COMMAND_FILL_IMAGE;
    case Op::clEnqueueSVMMemFill:
      return CL_COMMAND_SVM_MEMFILL;
    case Op::clEnqueueSVMMap:
      return CL_COMMAND_SVM_MAP;
    case Op::clEnqueueSVMUnmap:
      return CL_COMMAND_SVM_UNMAP;
    case Op::clEnqueueCopyBuffer:
      return CL_COMMAND_COPY_BUFFER;
    case Op::clEnqueueCopyBufferRect:
      return CL_COMMAND_COPY_BUFFER_RECT;
    case Op::clEnqueueCopyImage:
      return CL_COMMAND_COPY_IMAGE;
    case Op::clEnqueueCopyImageToBuffer:
      return CL_COMMAND_COPY_IMAGE_TO_BUFFER;
    case Op::clEnqueueCopyBufferToImage:
      return CL_COMMAND_COPY_BUFFER_TO_IMAGE;
    default:
      return CL_COMMAND_MARKER;
  }
}

}  // namespace

std::vector<Adoption::Use> Call::take_uses() {
  std::vector<Adoption::Use> uses;
  for (const auto& adoption : std::exchange(adoptions_, {})) uses.push_back(Adoption::use(adoption));
  return uses;
}

void Call::use_storage_of(const _cl_mem& memory) {
  if (memory.adoption) return adoptions_.push_back(memory.adoption);
  client_.device_memory().use(memory.host_pointer);
}

void Call::record_adoptions() {
  const std::lock_guard lock(subject_->mutex);
  static_cast<_cl_command_buffer_khr*>(subject_)->adoptions.insert(adoptions_.begin(), adoptions_.end());
}

bool Query::is_constant() const {
  switch (command_.op) {
    case Op::clGetDeviceInfo:
      return query_ != CL_DEVICE_AVAILABLE && query_ != CL_DEVICE_GLOBAL_FREE_MEMORY_AMD;
    case Op::clGetKernelWorkGroupInfo:
      return query_ != CL_KERNEL_LOCAL_MEM_SIZE;
    case Op::clGetPlatformInfo:
    case Op::clGetContextInfo:
    case Op::clGetCommandQueueInfo:
    case Op::clGetMemObjectInfo:
    case Op::clGetImageInfo:
    case Op::clGetPipeInfo:
    case Op::clGetSamplerInfo:
    case Op::clGetKernelArgInfo:
    case Op::clGetKernelInfo:
    case Op::kFindExtensionFunction:
      return true;
    default:
      return false;
  }
}

void Query::send() {
  if (!is_constant() || subject_ == nullptr) {
    Call::send();
    target_.give_bytes(reply().get_array());
    return;
  }
  Answers& answers =
      subject_->tag == Tag::kKernel ? static_cast<cl_kernel>(subject_)->signature->answers : subject_->answers;
  const ValidationKey question =
      ValidationKey().add(static_cast<uint64_t>(command_.op)).add(command_.bytes().subspan(sizeof(ObjectId)));
  target_.give_bytes(answers.to(question, [&] {
    Call::send();
    return copy_of(reply().get_array());
  }));
}

Enqueue::Enqueue(Op op, cl_command_queue queue, cl_uint wait_count, const cl_event* wait_list, cl_event* event)
    : Call(op), queue_id_(id_of(queue)), event_target_(event) {
  require((wait_list == nullptr) == (wait_count == 0), CL_INVALID_EVENT_WAIT_LIST);
  if (event != nullptr) make_event(queue);
  command_.emplace<EnqueueHeader>(queue_id_, event_ ? event_->id : ObjectId());
  put_handles(wait_list, wait_count, CL_INVALID_EVENT_WAIT_LIST);
  parameters_start_ = command_.bytes().size();
}

void Enqueue::make_event(cl_command_queue queue) {
  event_ = client_.make<_cl_event>(context_);
  event_->queue = queue;
  event_->expected_type = type_of(command_.op);
  if (!queue->is_profiled) return;
  const std::lock_guard lock(queue->mutex);
  event_->among_untimed = queue->untimed.insert(queue->untimed.end(), event_.get());
}

void Enqueue::use_all_of(_cl_command_buffer_khr& buffer) {
  const std::lock_guard lock(buffer.mutex);
  adoptions_.assign(buffer.adoptions.begin(), buffer.adoptions.end());
}

template <class Send>
[[gnu::noinline]] void Enqueue::send_with_uses(const Send& send) {
  if (!event_) make_event(static_cast<cl_command_queue>(subject_));
  command_.field_at<EnqueueHeader>(0).event = event_->id;
  const std::vector<Adoption::Use> uses = take_uses();
  send();
  Connection& connection = client_.connection;
  const auto ended = std::make_shared<Completion>(connection.completions());
  client_.post(Op::kWatchEvent, EventWatch{event_->id, CL_COMPLETE,
                                           connection.host_copies().expect(ended->token(Queueing::kHostCopy),
                                                                           [ended, uses](int32_t /*status*/) {})});
  // Ends earlier uses, also in a program that never waits.
  connection.drain();
}

void Enqueue::send(ValidationKey key) {
  if (!adoptions_.empty()) [[unlikely]]
    return send_with_uses([&, key] { send(key); });
  require_success(client_.post_if_validated(
      command_, key.add(static_cast<cl_command_queue>(subject_)->traits, static_cast<uint64_t>(command_.op))));
  if (event_) event_->is_bound = true;
}

void Enqueue::send_and_wait() {
  if (!adoptions_.empty()) return send_with_uses([&] { send_and_wait(); });
  Call::send();
  if (event_) event_->is_bound = true;
}

cl_int Enqueue::result() {
  if (event_target_ != nullptr) *event_target_ = event_.detach();
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
