#include "daemon/cuda/kernel_arguments.h"

#include "daemon/cuda/marshallers.h"
#include "daemon/worker/own_addresses.h"

namespace calrun::worker::cuda {
namespace {

std::vector<void*>& pointers_of_thread() {
  thread_local std::vector<void*> pointers;
  pointers.clear();
  return pointers;
}

}  // namespace

const std::vector<Parameter>& parameters_of(Client& client, CUfunction function_untrusted) {
  const ObjectKey key = key_of_function(client, function_untrusted);
  Object& entry = client.objects.get(key);
  if (entry.state) return entry.as<std::vector<Parameter>>();
  // The first use of a library's kernel loads its code.
  if (key.kind == kKindOf<CUkernel> && Client::has_current_context() && !Request::current->is_posted())
    blocking([&] {
      CUfunction loaded = nullptr;
      return driver().cuKernelGetFunction(&loaded, reinterpret_cast<CUkernel>(key.value));
    });
  if (entry.state) return entry.as<std::vector<Parameter>>();
  const auto parameters = std::make_shared<std::vector<Parameter>>();
  // The driver tells how many there are only by failing.
  const Unlogged unlogged;
  for (Parameter next{};; parameters->push_back(next)) {
    const CUresult status =
        key.kind == kKindOf<CUkernel>
            ? driver().cuKernelGetParamInfo(reinterpret_cast<CUkernel>(key.value), parameters->size(), &next.offset,
                                            &next.size)
            : driver().cuFuncGetParamInfo(function_untrusted, parameters->size(), &next.offset, &next.size);
    if (status == CUDA_ERROR_INVALID_VALUE) break;
    check(status);
  }
  entry.state = parameters;
  return *parameters;
}

KernelArguments::KernelArguments(Client& client, CUfunction function_untrusted, Reader& in)
    : form_(in.get<Arguments>()), pointers_(pointers_of_thread()) {
  const Bytes given = in.get_array();
  auto* bytes = const_cast<std::byte*>(given.data());
  size_ = given.size();
  for (Reader words(given); !client.devices.empty() && client.devices.front()->reaches_pageable &&
                            words.rest().size() >= sizeof(uint64_t);) {
    if (is_early_memory(words.get<uint64_t>())) refuse("a kernel argument that points to pageable memory");
  }
  if (form_ == Arguments::kInOneBuffer) {
    pointers_ = {CU_LAUNCH_PARAM_BUFFER_POINTER, bytes, CU_LAUNCH_PARAM_BUFFER_SIZE, &size_, CU_LAUNCH_PARAM_END};
  } else if (form_ == Arguments::kOneByOne) {
    for (const Parameter& parameter : parameters_of(client, function_untrusted)) {
      require(parameter.offset + parameter.size <= size_);
      pointers_.push_back(bytes + parameter.offset);
    }
    pointers_.push_back(nullptr);
  }
}

int32_t handlers::GetParameters(Client& client, Request& request) {
  put(request.out, parameters_of(client, request.in.get<CUfunction>()));
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
