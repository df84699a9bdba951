// What graphs share with their executables: user objects and conditional handles.

#include <thread>

#include "tests/cuda/driver/graphs.h"
#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {

struct UserData {
  ~UserData() {
    destroy(*object);
    std::thread([function = destructor, argument = data] {
      this_thread().in_callback = true;
      function(argument);
    }).detach();
  }

  CUhostFn destructor = nullptr;
  void* data = nullptr;
  std::shared_ptr<Object> object;
};

namespace {

struct UserObject : ObjectWith<CUuserObject, CUDA_ERROR_INVALID_VALUE> {
  void retain(unsigned count) {
    require(count > 0 && count <= INT32_MAX);
    references += count;
    kept = data.lock();
  }

  void release(unsigned count) {
    require(count > 0 && count <= references);
    references -= count;
    if (references == 0) kept = nullptr;
  }

  std::weak_ptr<UserData> data;
  // The program's own references, as opposed to those of graphs.
  size_t references = 0;
  std::shared_ptr<UserData> kept;
};

auto& all_conditions = immortal<std::map<uint64_t, std::weak_ptr<Condition>>>();

}  // namespace

Condition::~Condition() { all_conditions.erase(id); }

std::shared_ptr<Condition> find_condition(CUgraphConditionalHandle handle) {
  const auto found = all_conditions.find(handle);
  return found == all_conditions.end() ? nullptr : found->second.lock();
}

void set_condition_value(CUgraphConditionalHandle handle, unsigned value) {
  const std::lock_guard lock(process().lock);
  const auto condition = find_condition(handle);
  require(condition != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
  condition->value = value;
}

void cuGraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph graph, CUcontext context,
                                    unsigned default_value, unsigned flags) {
  require(handle);
  require_flags(flags, CU_GRAPH_COND_ASSIGN_DEFAULT);
  const auto condition = std::make_shared<Condition>();
  condition->context = &usable_context(context);
  if (flags == CU_GRAPH_COND_ASSIGN_DEFAULT) condition->value_at_launch = default_value;
  lookup<Graph>(graph)->conditions.push_back(condition);
  all_conditions.emplace(condition->id, condition);
  *handle = condition->id;
}

void cuUserObjectCreate(CUuserObject* handle, void* data, CUhostFn destructor, unsigned references, unsigned flags) {
  require(handle && destructor && references > 0 && references <= INT32_MAX);
  require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  const auto object = std::make_shared<UserObject>();
  const auto shared = std::make_shared<UserData>();
  shared->destructor = destructor;
  shared->data = data;
  shared->object = object;
  object->data = shared;
  object->retain(references);
  publish(object, nullptr, Counted::kYes);
  *handle = object->handle();
}

void cuUserObjectRetain(CUuserObject object, unsigned count) { lookup<UserObject>(object)->retain(count); }
void cuUserObjectRelease(CUuserObject object, unsigned count) { lookup<UserObject>(object)->release(count); }

void cuGraphRetainUserObject(CUgraph graph_handle, CUuserObject object_handle, unsigned count, unsigned flags) {
  const auto graph = lookup<Graph>(graph_handle);
  const auto object = lookup<UserObject>(object_handle);
  const auto data = object->data.lock();
  require(count > 0 && count <= INT32_MAX);
  require_flags(flags, CU_GRAPH_USER_OBJECT_MOVE);
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) object->release(count);
  graph->user_data[data] += count;
}

void cuGraphReleaseUserObject(CUgraph graph, CUuserObject object, unsigned count) {
  auto& held = lookup<Graph>(graph)->user_data;
  const auto entry = held.find(lookup<UserObject>(object)->data.lock());
  require(entry != held.end() && count > 0 && count <= entry->second);
  entry->second -= count;
  if (entry->second == 0) held.erase(entry);
}

}  // namespace calrun::test_driver
