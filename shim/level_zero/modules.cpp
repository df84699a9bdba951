#include <algorithm>

#include "shim/core/spirv.h"
#include "shim/level_zero/marshallers.h"
#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {
namespace {

CodeFacts put_part(Writer& writer, const uint8_t* code, size_t size, const char* flags,
                   const ze_module_constants_t* given_constants) {
  const Bytes bytes(reinterpret_cast<const std::byte*>(code), code != nullptr ? size : 0);
  writer.put_array(code, bytes.size());
  writer.put_string(flags);
  const ze_module_constants_t constants = given_constants != nullptr ? *given_constants : ze_module_constants_t{};
  const std::span ids(constants.pConstantIds, constants.numConstants);
  CodeFacts facts = facts_of(bytes);
  std::vector<uint64_t> values(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids.data() == nullptr || constants.pConstantValues == nullptr)
      throw Failure(ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    // The API does not say how large a value is, but the code does. The driver judges an id that it does not have.
    const auto known = facts.constant_sizes.find(ids[i]);
    if (known != facts.constant_sizes.end())
      std::memcpy(&values[i], &given(static_cast<const std::byte*>(constants.pConstantValues[i])), known->second);
  }
  put(writer, ids, values);
  return facts;
}

// Intel's compiler ends its process at such input, and the worker is everybody's. The log is the shim's own.
ze_result_t reject_code(ze_module_build_log_handle_t* log) {
  if (log != nullptr) {
    *log = reinterpret_cast<ze_module_build_log_handle_t>(new char);
    Client::get().objects.add(*log).texts = {"calrun: the input is not SPIR-V 1.x, or is cut short"};
  }
  return ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
}

const Object* own_log(ze_module_build_log_handle_t log) {
  const Object* object = Client::get().objects.find(log);
  return object != nullptr && !object->texts.empty() ? object : nullptr;
}

}  // namespace

ze_result_t manual::zeModuleCreate(ze_context_handle_t context, ze_device_handle_t device,
                                   const ze_module_desc_t* description, ze_module_handle_t* made,
                                   ze_module_build_log_handle_t* log) {
  Client& client = Client::get();
  const LinkHeader* link = nullptr;
  const auto others = links_of(given(description).pNext, false, &link, ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC);
  if (!others.empty()) refuse("a module with a pNext chain, other than that of the program extension,");
  const auto* program = reinterpret_cast<const ze_module_program_exp_desc_t*>(link);
  require(made != nullptr && (description->pInputModule != nullptr || program != nullptr),
          ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  Command command(Op::kCreateModule, context, device, description->format, static_cast<uint8_t>(log != nullptr));
  require(description->inputSize != 0 || program != nullptr, ZE_RESULT_ERROR_INVALID_SIZE);
  Writer inputs;
  std::vector<CodeFacts> parts = {put_part(inputs, description->pInputModule, description->inputSize,
                                           description->pBuildFlags, description->pConstants)};
  // With the program extension, only its own inputs count.
  if (program != nullptr) parts.clear();
  for (uint32_t i = 0; program != nullptr && i < program->count; ++i) {
    require(program->pInputModules != nullptr && program->inputSizes != nullptr && program->pInputModules[i] != nullptr,
            ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    parts.push_back(put_part(inputs, program->pInputModules[i], program->inputSizes[i],
                             program->pBuildFlags != nullptr ? program->pBuildFlags[i] : nullptr,
                             program->pConstants != nullptr ? program->pConstants[i] : nullptr));
  }
  require(!parts.empty(), ZE_RESULT_ERROR_INVALID_SIZE);
  if (description->format == ZE_MODULE_FORMAT_IL_SPIRV &&
      !std::all_of(parts.begin(), parts.end(), std::mem_fn(&CodeFacts::is_spirv)))
    return reject_code(log);
  command.put(static_cast<uint8_t>(std::ranges::any_of(parts, &CodeFacts::may_print)));
  command.put_fields(inputs.bytes());
  Reply reply = client.exchange(command);
  if (reply.payload.empty()) return static_cast<ze_result_t>(reply.status);
  *made = reply.payload.get<ze_module_handle_t>();
  set_if_given(log, reply.payload.get<ze_module_build_log_handle_t>());
  if (*made != nullptr) client.objects.add(*made).quiet_kernels = parts.front().quiet_kernels;
  return static_cast<ze_result_t>(reply.status);
}

ze_result_t manual::zeModuleBuildLogGetString(ze_module_build_log_handle_t log, size_t* size, char* room) {
  const Object* own = own_log(log);
  if (own == nullptr) return forward::zeModuleBuildLogGetString(log, size, room);
  if (room != nullptr) snprintf(room, given(size), "%s", own->texts.front().c_str());
  given(size) = own->texts.front().size() + 1;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeModuleBuildLogDestroy(ze_module_build_log_handle_t log) {
  const Object* own = own_log(log);
  if (own == nullptr) return forward::zeModuleBuildLogDestroy(log);
  Client::get().objects.remove(log, own->serial);
  delete reinterpret_cast<char*>(log);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeModuleDestroy(ze_module_handle_t module) {
  const std::vector<const void*> variables = Client::get().objects.get(module).variables;
  check(forward::zeModuleDestroy(module));
  for (const void* start : variables) Memory::get().release(start);
  // A command that names one of them must get the worker's answer again.
  if (!variables.empty()) Client::get().connection.validated().clear();
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeModuleGetKernelNames(ze_module_handle_t handle, uint32_t* count, const char** names) {
  Client& client = Client::get();
  Object& module = client.objects.get(handle);
  const std::lock_guard lock(module.query_mutex);
  if (module.texts.empty()) {
    for (Reply reply = client.call(Op::kGetKernelNames, handle); !reply.payload.empty();)
      module.texts.emplace_back(reply.payload.get_string());
  }
  const size_t copied = names != nullptr ? std::min<size_t>(given(count), module.texts.size()) : 0;
  for (size_t i = 0; i < copied; ++i) names[i] = module.texts[i].c_str();
  given(count) = copied != 0 ? copied : module.texts.size();
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeModuleGetGlobalPointer(ze_module_handle_t module, const char* name, size_t* size, void** start) {
  size_t found_size = 0;
  void* found = nullptr;
  check(forward::zeModuleGetGlobalPointer(module, name, &found_size, &found));
  Memory::get().add_on_device(found, found_size);
  Object& owner = Client::get().objects.get(module);
  const std::lock_guard lock(owner.query_mutex);
  owner.variables.push_back(found);
  set_if_given(size, found_size);
  set_if_given(start, found);
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::shim::level_zero
