#include "shim/opencl/chain.h"

#include "shim/opencl/entry.h"

namespace calrun::shim::opencl {

struct Chain::HostStep {
  std::function<void()> work;
  Ref<_cl_event> done;

  // Also deletes it.
  static void CL_CALLBACK run(cl_event /*ready*/, cl_int status, void* pending) {
    const std::unique_ptr<HostStep> step(static_cast<HostStep*>(pending));
    guard<cl_int>("a command that runs on the host", nullptr, [&] {
      if (status == CL_COMPLETE) step->work();
      return manual::clSetUserEventStatus(step->done.get(), status);
    });
  }
};

void Chain::then(const std::function<void(const Schedule&)>& step) {
  cl_event before = last_.get();
  cl_event made = nullptr;
  step(last_ ? Schedule{whole_.queue, CL_FALSE, 1, &before, &made}
             : Schedule{whole_.queue, CL_FALSE, whole_.wait_count, whole_.wait_list, &made});
  last_ = adopt(made);
  if (!first_) first_ = last_;
}

void Chain::then_copy(cl_mem from, cl_mem to) {
  then([&](const Schedule& step) {
    forward::clEnqueueCopyBuffer(step.queue, from, to, 0, 0, from->size, step.wait_count, step.wait_list, step.event);
  });
}

void Chain::then_on_host(std::function<void()> work) {
  if (!last_) then(enqueue_placeholder);
  const Ref<_cl_event> may_start = std::exchange(last_, create_host_step(last_->context.get()));
  manual::clSetEventCallback(may_start.get(), CL_COMPLETE, HostStep::run, new HostStep{std::move(work), last_});
  then(enqueue_placeholder);
}

cl_int Chain::finish(cl_command_type type) {
  cl_event event = last_.get();
  if (whole_.blocking != CL_FALSE) require_success(manual::clWaitForEvents(1, &event));
  last_->type = type;
  if (first_ != last_) last_->first_part = first_;
  first_ = nullptr;
  if (whole_.event != nullptr) *whole_.event = last_.detach();
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
