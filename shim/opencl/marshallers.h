#pragma once

// The shim's half of the forms in protocol/opencl/spec.toml. Hand-written entry points use them too.

#include "generated/opencl/entries.h"
#include "shim/core/encoder.h"
#include "shim/opencl/client.h"
#include "shim/opencl/info.h"

namespace calrun::shim::opencl {

// How many words of a property list come before its terminator, when each entry has `stride` words.
template <class Property>
size_t length_of(const Property* properties, size_t stride = 2) {
  size_t length = 0;
  while (properties != nullptr && properties[length] != 0) length += stride;
  return length;
}

// One round trip.
class Call : public Encoder<Client> {
 public:
  using Encoder::Encoder;

  // Checks the handle, and that it is of the same context as the call's others.
  template <class Kind>
  ObjectId id_of(Kind* handle, cl_int otherwise = kInvalid<Kind*>) {
    Kind& object = client_.check(handle, otherwise);
    if (subject_ == nullptr) subject_ = &object;
    if constexpr (std::is_same_v<Kind, _cl_context>) {
      join_context(&object);
    } else if (object.context) {
      use(object);
    }
    return object.id;
  }
  // For an object of a context.
  [[gnu::always_inline]] void use(const Object& object) {
    join_context(object.context.get());
    if (object.is_adopted) [[unlikely]]
      use_storage_of(static_cast<const _cl_mem&>(object));
  }
  // For a caller that knows when the command ends.
  std::vector<Adoption::Use> take_uses();
  void join_context(cl_context context) {
    require(context_ == nullptr || context_ == context, CL_INVALID_CONTEXT);
    context_ = context;
  }

  template <class Handle>
  void put_handle(Handle handle) {
    command_.put(id_of(handle));
  }
  template <class Handle>
  void put_optional_handle(Handle handle) {
    command_.put(handle == nullptr ? ObjectId() : id_of(handle));
  }
  template <class Handle>
  void put_handles(const Handle* handles, size_t count, cl_int otherwise = kInvalid<Handle>) {
    if (handles == nullptr) return command_.put(kNullArray);
    auto* ids = reinterpret_cast<ObjectId*>(command_.reserve_array(count * sizeof(ObjectId)));
    for (size_t i = 0; i < count; ++i) ids[i] = id_of(handles[i], otherwise);
  }
  template <class Property>
  void put_properties(const Property* properties) {
    command_.put_array(properties, length_of(properties));
  }
  // It starts as the caller's bytes, so that those which the driver leaves alone stay as they were.
  template <class Element>
  void put_output(const void* elements, size_t count) {
    put_inout<Element>(elements, count);
  }

  // A round trip that throws a failure.
  void send() {
    require_success(exchange());
    if (!adoptions_.empty() && subject_->tag == Tag::kCommandBuffer) record_adoptions();
  }
  static cl_int result() { return CL_SUCCESS; }

  // For a call that makes as many objects as fit `list`, or only counts them. Returns the part of it that was filled.
  template <class Kind>
  std::span<Kind*> send_to_create(Kind** list, cl_uint room, cl_uint* count_ret) {
    // Some callers claim endless room.
    constexpr cl_uint kMostObjects = 1U << 16;
    std::vector<Ref<Kind>> objects(list == nullptr ? 0 : std::min(room, kMostObjects));
    std::vector<ObjectId> ids;
    ids.reserve(objects.size());
    for (Ref<Kind>& object : objects) ids.push_back((object = client_.make<Kind>(context_))->id);
    list == nullptr ? command_.put(kNullArray) : command_.put_array(ids);
    send();
    const auto count = reply().get<cl_uint>();
    if (count_ret != nullptr) *count_ret = count;
    const std::span<Kind*> made(list, std::min<size_t>(count, objects.size()));
    for (size_t i = 0; i < made.size(); ++i) {
      objects[i]->is_bound = true;
      made[i] = objects[i].detach();
    }
    return made;
  }

 protected:
  // The first handle of the call.
  Object* subject_ = nullptr;
  cl_context context_ = nullptr;
  std::vector<std::shared_ptr<Adoption>> adoptions_;

 private:
  void use_storage_of(const _cl_mem& memory);
  void record_adoptions();
};

// An answer that cannot change is asked for once.
class Query : public Call {
 public:
  Query(Op op, size_t room, void* value, size_t* size_ret) : Call(op), target_{room, value, size_ret} {}

  // The only value of a query says what is asked.
  template <class Name>
  void put_value(cl_uint query) {
    Call::put_value(query_ = query);
  }
  void send();

 private:
  bool is_constant() const;

  InfoTarget target_;
  cl_uint query_ = 0;
};

// An info query on an object of a context. The shim knows its context and its count, and the driver all else.
template <class Function, class Handle>
cl_int answer(const InfoTarget& target, Function forwarded, Handle handle, cl_uint query, cl_uint context_query,
              cl_uint count_query) {
  if (query == context_query) return target.give(check(handle).context.get());
  if (query == count_query) return target.give(check(handle).references.load());
  return target.forward_to(forwarded, handle, query);
}

template <class Handle>
class Create : public Call {
 public:
  explicit Create(Op op, cl_int* /*errcode_ret*/ = nullptr)
      : Call(op), object_(client_.make<std::remove_pointer_t<Handle>>()) {
    command_.put(object_->id);
  }

  // Posts if a call of this key has succeeded.
  void send_by_rule(std::optional<ValidationKey> key) {
    if (!key) return send();
    require_success(client_.post_if_validated(command_, key->add(static_cast<uint64_t>(command_.op))));
  }

  // Only after success. The caller gets the reference.
  Handle result() {
    object_->is_bound = true;
    object_->context = context_;
    return object_.detach();
  }

 private:
  Ref<std::remove_pointer_t<Handle>> object_;
};

class Enqueue : public Call {
 public:
  Enqueue(Op op, cl_command_queue queue, cl_uint wait_count, const cl_event* wait_list, cl_event* event);

  // Null unless the application wants one.
  _cl_event* event() const { return event_.get(); }

  // Posts if a call with just the same parameters has succeeded on this queue.
  void send() { send(ValidationKey().add(command_.bytes().subspan(parameters_start_))); }
  // Posts if a call of this key has.
  void send(ValidationKey key);
  void send_by_rule(std::optional<ValidationKey> key) { key ? send(*key) : send(); }
  // Never posts.
  [[gnu::noinline]] void send_and_wait();
  void use_all_of(_cl_command_buffer_khr& buffer);
  // Hands the event to the application.
  cl_int result();

 private:
  [[gnu::noinline]] void make_event(cl_command_queue queue);

  // Keeps the application's memory and its twin alike until the command has ended.
  template <class Send>
  void send_with_uses(const Send& send);

  ObjectId queue_id_;
  Ref<_cl_event> event_;
  cl_event* event_target_;
  size_t parameters_start_;
};

}  // namespace calrun::shim::opencl
