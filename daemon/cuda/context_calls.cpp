#include "daemon/cuda/context_calls.h"

#include "daemon/cuda/marshallers.h"

namespace calrun::worker::cuda {

CUresult reach_peer(const Context& context, CUcontext real_peer, unsigned flags) {
  const Current current(context.real.get());
  const CUresult status = driver().cuCtxEnablePeerAccess(real_peer, flags);
  return status == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : status;
}

int32_t handlers::OpenContext(Client& client, Request& request) {
  auto* handle = request.in.get<CUcontext>();
  client.open_context(handle, client.device(request.in.get<CUdevice>()));
  return CUDA_SUCCESS;
}

int32_t handlers::CloseContext(Client& client, Request& request) {
  client.close_context(request.in.get<CUcontext>());
  return CUDA_SUCCESS;
}

int32_t handlers::RenameContext(Client& client, Request& request) {
  auto* handle = request.in.get<CUcontext>();
  client.rename_context(handle, request.in.get<CUcontext>());
  return CUDA_SUCCESS;
}

CUresult custom::cuCtxGetApiVersion(Client& client, CUcontext ctx, unsigned* version) {
  return driver().cuCtxGetApiVersion(client.context(ctx).real.get(), version);
}

CUresult custom::cuCtxGetId(Client& client, CUcontext ctx, unsigned long long* id) {
  given(id) = client.context(ctx).id;
  return CUDA_SUCCESS;
}

CUresult custom::cuCtxGetLimit(Client& client, size_t* pvalue, CUlimit limit) {
  Context& context = client.context();
  given(pvalue) = context.limits.contains(limit) ? context.limits[limit] : context.device.first_limit(limit);
  return CUDA_SUCCESS;
}

CUresult custom::cuCtxSetLimit(Client& client, CUlimit limit, size_t value) {
  Context& context = client.context();
  const auto raise = [&](CUlimit which, size_t to) {
    return blocking([&] { return context.device.raise_limit(which, to); });
  };
  try {
    const size_t granted = raise(limit, value);
    context.limits[limit] = granted;
  } catch (const Device::IsFixed&) {
    // An earlier client's kernel may be the cause.
    const auto renew = [&] { return client.renew_context(context.device); };
    const bool is_unused = context.streams().empty() && client.objects.get(key_of_context(context)).children.empty();
    if (!is_unused || !blocking(renew)) {
      throw Explained(
          CUDA_ERROR_INVALID_VALUE,
          "the printf and malloc limits cannot grow once a kernel has used them, while this or another client has "
          "objects in the shared context; set them first, and with a CAL_GROUP of this program's own");
    }
    context.limits[limit] = value;
    for (const auto& [which, wanted] : std::map(context.limits)) context.limits[which] = raise(which, wanted);
  }
  return CUDA_SUCCESS;
}

// The API makes this a preference, which a driver may ignore. The shared context's stays as it is.
CUresult custom::cuCtxSetCacheConfig(Client& client, CUfunc_cache config) {
  require(config <= CU_FUNC_CACHE_PREFER_EQUAL);
  client.context().cache_preference = config;
  return CUDA_SUCCESS;
}

CUresult custom::cuCtxGetCacheConfig(Client& client, CUfunc_cache* pconfig) {
  given(pconfig) = client.context().cache_preference;
  return CUDA_SUCCESS;
}

CUresult custom::cuCtxEnablePeerAccess(Client& client, CUcontext peer_context, unsigned flags) {
  require(peer_context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  Context& context = client.context();
  const Context& peer = client.context(peer_context);
  check(reach_peer(context, peer.real.get(), flags));
  return context.peers.insert(peer.id).second ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

CUresult custom::cuCtxDisablePeerAccess(Client& client, CUcontext peer_context) {
  require(peer_context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  const uint64_t peer = client.context(peer_context).id;
  return client.context().peers.erase(peer) != 0 ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}

CUresult custom::cuCtxRecordEvent(Client& client, CUcontext context, CUevent event) {
  client.context(context).record_after_all(for_driver<CUevent>(client, event));
  return CUDA_SUCCESS;
}

CUresult custom::cuCtxWaitEvent(Client& client, CUcontext context, CUevent event) {
  client.context(context).make_all_wait_for(for_driver<CUevent>(client, event));
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
