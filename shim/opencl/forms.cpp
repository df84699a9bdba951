#include "shim/opencl/forms.h"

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

void Query::send() {
  if (cache_ == Cache::kNever || subject_ == nullptr) {
    Call::send();
    target_.give_bytes(reply().get_array());
    return;
  }
  std::string key(reinterpret_cast<const char*>(out_.bytes().data()), out_.bytes().size());
  key.push_back(static_cast<char>(op_));
  const std::lock_guard lock(subject_->mutex);
  auto known = subject_->answers.find(key);
  if (known == subject_->answers.end()) {
    Call::send();
    const Bytes answer = reply().get_array();
    known = subject_->answers.try_emplace(std::move(key), answer.begin(), answer.end()).first;
  }
  target_.give_bytes(known->second);
}

Enqueue::Enqueue(Op op, cl_command_queue queue, cl_uint wait_count, const cl_event* wait_list, cl_event* event)
    : Call(op), queue_name_(name_of(queue)), event_target_(event) {
  require((wait_list == nullptr) == (wait_count == 0), CL_INVALID_EVENT_WAIT_LIST);
  if (event != nullptr) make_event(queue);
  out_.emplace<EnqueueHeader>(queue_name_, event_ ? event_->name : Name());
  put_handles(wait_list, wait_count, CL_INVALID_EVENT_WAIT_LIST);
  parameters_start_ = out_.bytes().size();
}

void Enqueue::make_event(cl_command_queue queue) {
  event_ = client_.make<_cl_event>(context_);
  event_->queue = queue;
  event_->expected_type = type_of(op_);
}

void Enqueue::send(Shape shape) {
  const auto op = static_cast<uint16_t>(op_);
  client_.connection().submit(Api::kOpenCl, op, out_.bytes(), shape.add(queue_name_, op), [&] {
    Call::send();  // Throws the driver's refusal.
    return reply().empty() ? CL_SUCCESS : CL_QUEUED;
  });
  if (event_) event_->is_bound = true;
}

void Enqueue::send_and_wait() {
  Call::send();
  if (event_) event_->is_bound = true;
}

cl_int Enqueue::result() {
  if (event_) *event_target_ = event_.detach();
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
