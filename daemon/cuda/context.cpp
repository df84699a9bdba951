#include "daemon/cuda/context.h"

#include <algorithm>

namespace calrun::worker::cuda {
namespace {

// The driver takes a query of a capturing stream for an error that ends the capture.
void spoil_capture(const Stream& stream) { driver().cuStreamQuery(stream.real); }

}  // namespace

Stream::Stream(Context& owner, Role its_role, int priority) : context(owner), role(its_role), activity(owner.link) {
  const Current current(context.real.get());
  check(driver().cuStreamCreateWithPriority(&real, CU_STREAM_NON_BLOCKING, priority));
}

Stream::~Stream() { driver().cuStreamDestroy_v2(real); }

bool Stream::is_capturing() const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (context.has_any_capture()) driver().cuStreamIsCapturing(real, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Event Stream::mark() const {
  Event event = context.spare_event();
  check(driver().cuEventRecord(event.get(), real));
  return event;
}

void Stream::wait_for(const Stream& other) const { check(driver().cuStreamWaitEvent(real, other.mark().get(), 0)); }

Context::Context(CUcontext its_handle, Device& its_device, std::shared_ptr<ClientLink> its_link, const Contexts& all)
    : handle(its_handle),
      device(its_device),
      link(std::move(its_link)),
      real(device.hold_context()),
      id(next_id()),
      all_(all) {}

Context::~Context() {
  for (CUevent event : spare_events_) driver().cuEventDestroy_v2(event);
}

Event Context::spare_event() {
  if (spare_events_.empty()) {
    const Current current(real.get());
    spare_events_.push_back(ask(driver().cuEventCreate, CU_EVENT_DISABLE_TIMING));
  }
  CUevent event = spare_events_.back();
  spare_events_.pop_back();
  return {event, [this](CUevent used) { spare_events_.push_back(used); }};
}

const std::shared_ptr<Stream>& Context::add_stream(Stream::Role role, int priority) {
  auto stream = std::make_shared<Stream>(*this, role, priority);
  if (prologue_) stream->wait_for(*prologue_);
  return streams_.emplace_back(std::move(stream));
}

void Context::remove_stream(const Stream& stream) {
  std::erase_if(streams_, [&](const auto& held) { return held.get() == &stream; });
}

const std::shared_ptr<Stream>& Context::default_stream(CUstream name) {
  const bool is_legacy = is_legacy_stream(name);
  if (is_legacy) name = nullptr;
  const auto found = default_streams_.find(name);
  if (found != default_streams_.end()) return found->second;
  return default_streams_.emplace(name, add_stream(is_legacy ? Stream::kLegacy : Stream::kBlocking)).first->second;
}

std::shared_ptr<Stream> Context::take_stream_of_thread(CUstream name) {
  auto node = default_streams_.extract(name);
  return node ? std::move(node.mapped()) : nullptr;
}

bool Context::has_any_capture() const {
  return std::any_of(all_.begin(), all_.end(), [](const auto& each) { return !each->captures.empty(); });
}

std::vector<Stream*> Context::blocking_captures() const {
  std::vector<Stream*> found;
  if (!has_any_capture()) return found;
  for (const auto& stream : streams_) {
    if (stream->role == Stream::kBlocking && stream->is_capturing()) found.push_back(stream.get());
  }
  return found;
}

void Context::spoil_blocking_captures() const {
  const std::vector<Stream*> capturing = blocking_captures();
  for (const Stream* stream : capturing) spoil_capture(*stream);
  require(capturing.empty(), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void Context::require_no_capture() const {
  bool any = false;
  for (const auto& stream : streams_) {
    if (!stream->is_capturing()) continue;
    spoil_capture(*stream);
    any = true;
  }
  require(!any, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void Context::prepare(Stream& stream) {
  if (stream.is_capturing()) return;
  if (stream.role == Stream::kLegacy) {
    spoil_blocking_captures();
    for (const auto& other : streams_) {
      if (other->role != Stream::kBlocking || !other->is_busy() || other->ahead_of_legacy == other->submitted) continue;
      stream.wait_for(*other);
      other->ahead_of_legacy = other->submitted;
    }
  } else if (const auto legacy = default_streams_.find(nullptr);
             stream.role == Stream::kBlocking && legacy != default_streams_.end()) {
    if (legacy->second->is_busy() && stream.behind_legacy != legacy->second->submitted)
      stream.wait_for(*legacy->second);
    stream.behind_legacy = legacy->second->submitted;
  }
  ++stream.submitted;
}

std::vector<std::shared_ptr<Stream>> Context::awaited_by(const std::shared_ptr<Stream>& stream) {
  if (!stream) require_no_capture();
  if (stream && stream->role != Stream::kLegacy) return {stream};
  spoil_blocking_captures();
  std::vector<std::shared_ptr<Stream>> awaited;
  for (const auto& other : streams_) {
    if (other == stream || (other->is_busy() && (!stream || other->role == Stream::kBlocking)))
      awaited.push_back(other);
  }
  return awaited;
}

void Context::record_after_all(CUevent event) {
  const Stream gatherer(*this, Stream::kNonBlocking, 0);
  for (const auto& stream : awaited_by(nullptr)) gatherer.wait_for(*stream);
  check(driver().cuEventRecord(event, gatherer.real));
}

void Context::make_all_wait_for(CUevent event) {
  require_no_capture();
  if (!prologue_) prologue_ = add_stream(Stream::kNonBlocking);
  for (const auto& stream : streams_) {
    check(driver().cuStreamWaitEvent(stream->real, event, 0));
    ++stream->submitted;
  }
}

}  // namespace calrun::worker::cuda
