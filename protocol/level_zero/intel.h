#pragma once

// What Intel's driver offers beyond the specification, and SYCL, MPI and oneDNN use. Its headers are in no package.
// The generator reads this as C.

#include <level_zero/ze_api.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN: this is C, with the names of the API.
typedef struct _zex_counter_based_event_desc_t {
  ze_structure_type_t stype;
  const void* pNext;
  uint32_t flags;
  ze_event_scope_flags_t signalScope;
  ze_event_scope_flags_t waitScope;
} zex_counter_based_event_desc_t;

ze_result_t zeIntelGetDriverVersionString(ze_driver_handle_t hDriver, char* pVersion, size_t* pSize);
ze_result_t zexCounterBasedEventCreate2(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                                        const zex_counter_based_event_desc_t* desc, ze_event_handle_t* phEvent);
ze_result_t zexDriverImportExternalPointer(ze_driver_handle_t hDriver, void* ptr, size_t size);
ze_result_t zexDriverReleaseImportedPointer(ze_driver_handle_t hDriver, void* ptr);
ze_result_t zexDriverGetHostPointerBaseAddress(ze_driver_handle_t hDriver, void* ptr, void** pBase);
ze_result_t zexMemGetIpcHandles(ze_context_handle_t hContext, const void* ptr, uint32_t* pCount,
                                ze_ipc_mem_handle_t* pHandles);
ze_result_t zexMemOpenIpcHandles(ze_context_handle_t hContext, ze_device_handle_t hDevice, uint32_t numHandles,
                                 ze_ipc_mem_handle_t* pHandles, ze_ipc_memory_flags_t flags, void** pptr);
// NOLINTEND

#ifdef __cplusplus
}
#endif
