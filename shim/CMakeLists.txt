set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CALRUN_LIB})
set(generated ${PROJECT_BINARY_DIR}/generated/opencl)
set_source_files_properties(${generated}/entries.cpp ${generated}/front.cpp PROPERTIES GENERATED TRUE
  SKIP_UNITY_BUILD_INCLUSION ON)

# Exports only what the version script lists, and stays loaded: its threads and callbacks outlive any dlclose.
function(calrun_seal target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${script}
                      LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${script})
endfunction()

add_library(calrun_shim_core STATIC
  core/address_space.cpp core/call_scope.cpp core/callback_pool.cpp core/channel.cpp core/completion.cpp core/connection.cpp core/heap.cpp
  core/notices.cpp
  core/per_process.cpp core/pinned_segments.cpp core/runtime_options.cpp
  core/segments.cpp core/threads.cpp core/transfers.cpp)
target_link_libraries(calrun_shim_core PUBLIC calrun_protocol)

add_library(calrun_shim_opencl OBJECT
  opencl/arguments.cpp opencl/capabilities.cpp opencl/chain.cpp opencl/client.cpp opencl/command_buffers.cpp
  opencl/contexts.cpp opencl/devices.cpp opencl/entry.cpp
  opencl/events.cpp opencl/forms.cpp opencl/kernels.cpp opencl/maps.cpp opencl/memory.cpp opencl/native_kernels.cpp
  opencl/programs.cpp opencl/queues.cpp opencl/shared_virtual_memory.cpp opencl/sources.cpp opencl/svm_calls.cpp
  opencl/transfers.cpp opencl/unified_memory.cpp opencl/usm_calls.cpp ${generated}/entries.cpp)
target_link_libraries(calrun_shim_opencl PUBLIC calrun_shim_core calrun_protocol_opencl)
add_dependencies(calrun_shim_opencl generate_opencl)

# One library for all APIs. Its own libstdc++ keeps it clear of the program's.
add_library(calrun_shim SHARED)
target_link_libraries(calrun_shim PRIVATE calrun_shim_opencl)
target_link_options(calrun_shim PRIVATE -static-libstdc++)
calrun_seal(calrun_shim shim.map)

add_library(calrun_opencl SHARED core/shim_loader.cpp ${generated}/front.cpp)
target_compile_options(calrun_opencl PRIVATE -fno-exceptions)
target_link_libraries(calrun_opencl PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(calrun_opencl generate_opencl)
calrun_seal(calrun_opencl opencl/front.map)

# By name, so that the tree can be moved: calrun puts the directory on the library path.
file(CONFIGURE OUTPUT ${CALRUN_LIB}/icd/calrun.icd CONTENT "libcalrun_opencl.so\n")

if(CALRUN_CUDA)
  set(generated ${PROJECT_BINARY_DIR}/generated/cuda)
  set_source_files_properties(${generated}/entries.cpp ${generated}/front.cpp PROPERTIES GENERATED TRUE
  SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(calrun_shim_cuda OBJECT
    cuda/advice.cpp cuda/batch_copies.cpp cuda/capture.cpp cuda/client.cpp cuda/context_calls.cpp
    cuda/contexts.cpp cuda/copies.cpp cuda/copy_calls.cpp cuda/devices.cpp cuda/entry.cpp cuda/export_tables.cpp cuda/forms.cpp
    cuda/graphs.cpp cuda/host_functions.cpp cuda/host_memory.cpp cuda/launches.cpp cuda/memory_calls.cpp cuda/modules.cpp
    cuda/nodes.cpp cuda/staging.cpp cuda/streams.cpp ${generated}/entries.cpp)
  target_link_libraries(calrun_shim_cuda PUBLIC calrun_shim_core calrun_protocol_cuda ${CMAKE_DL_LIBS})
  add_dependencies(calrun_shim_cuda generate_cuda)
  target_link_libraries(calrun_shim PRIVATE calrun_shim_cuda)

  add_library(calrun_cuda SHARED core/shim_loader.cpp cuda/front.cpp ${generated}/front.cpp)
  target_compile_options(calrun_cuda PRIVATE -fno-exceptions)
  target_link_libraries(calrun_cuda PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(calrun_cuda generate_cuda)
  calrun_seal(calrun_cuda cuda/front.map)
  # Once it is preloaded, this soname makes it the answer to every request for the driver.
  set_target_properties(calrun_cuda PROPERTIES NO_SONAME ON)
  target_link_options(calrun_cuda PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic)
  file(MAKE_DIRECTORY ${CALRUN_LIB}/cuda)
  foreach(name libcuda.so.1 libcuda.so)
    file(CREATE_LINK ../libcalrun_cuda.so ${CALRUN_LIB}/cuda/${name} SYMBOLIC)
  endforeach()
endif()

if(CALRUN_LEVEL_ZERO)
  set(generated ${PROJECT_BINARY_DIR}/generated/level_zero)
  set_source_files_properties(${generated}/entries.cpp ${generated}/front.cpp ${generated}/tables.cpp PROPERTIES
    GENERATED TRUE SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(calrun_shim_level_zero OBJECT
    level_zero/chains.cpp level_zero/client.cpp level_zero/copies.cpp level_zero/drivers.cpp level_zero/entry.cpp
    level_zero/forms.cpp level_zero/host_steps.cpp level_zero/images.cpp level_zero/kernels.cpp level_zero/memory.cpp
    level_zero/modules.cpp level_zero/objects.cpp level_zero/queues.cpp level_zero/spirv.cpp level_zero/waits.cpp
    ${generated}/entries.cpp)
  target_link_libraries(calrun_shim_level_zero PUBLIC calrun_shim_core calrun_protocol_level_zero)
  add_dependencies(calrun_shim_level_zero generate_level_zero)
  target_link_libraries(calrun_shim PRIVATE calrun_shim_level_zero)

  # Two libraries: if the driver's functions were preloaded, the loader would take them for its own.
  add_library(calrun_level_zero SHARED core/shim_loader.cpp level_zero/front.cpp ${generated}/front.cpp)
  add_library(calrun_level_zero_driver SHARED core/shim_loader.cpp ${generated}/tables.cpp)
  foreach(front calrun_level_zero calrun_level_zero_driver)
    target_compile_options(${front} PRIVATE -fno-exceptions)
    target_link_libraries(${front} PRIVATE ${CMAKE_DL_LIBS})
    add_dependencies(${front} generate_level_zero)
    calrun_seal(${front} level_zero/front.map)
  endforeach()
  add_dependencies(calrun_level_zero calrun_level_zero_driver)
endif()
