set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CALRUN_LIB})
set(generated ${PROJECT_BINARY_DIR}/generated/opencl)
set_source_files_properties(${generated}/entries.cpp ${generated}/front.cpp ${generated}/routes.cpp PROPERTIES GENERATED TRUE
  SKIP_UNITY_BUILD_INCLUSION ON)

# Exports only what the version script lists, and stays loaded: its threads and callbacks outlive any dlclose.
function(calrun_seal target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${script}
                      LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${script})
endfunction()

add_library(calrun_shim_core STATIC
  core/address_space.cpp core/call_scope.cpp core/callback_pool.cpp core/channel.cpp core/completion.cpp core/connection.cpp core/heap.cpp
  core/long_wait.cpp core/notices.cpp
  core/per_process.cpp core/pinned_segments.cpp core/preferences.cpp core/runtime_options.cpp
  core/segments.cpp core/threads.cpp core/transfers.cpp)
target_link_libraries(calrun_shim_core PUBLIC calrun_protocol)

add_library(calrun_shim_direct OBJECT
  direct/client.cpp direct/libraries.cpp direct/loaded_objects.cpp direct/router.cpp direct/self_test.cpp
  direct/stand_ins.cpp)
target_link_libraries(calrun_shim_direct PUBLIC calrun_shim_core ${CMAKE_DL_LIBS})

# A view has no code, only two dependencies: see load_view().
file(CONFIGURE OUTPUT empty.c CONTENT "")
function(calrun_add_empty_library name soname)
  add_library(${name} SHARED empty.c)
  set_target_properties(${name} PROPERTIES NO_SONAME ON SKIP_BUILD_RPATH ON UNITY_BUILD OFF)
  # Through a file, because make, ninja and the shell would each take a dollar sign for their own.
  file(CONFIGURE OUTPUT ${name}.options CONTENT "-soname=${soname}\n")
  target_link_options(${name} PRIVATE -nostdlib "LINKER:@${CMAKE_CURRENT_BINARY_DIR}/${name}.options")
endfunction()
foreach(link front vendor)
  calrun_add_empty_library(${link}_link $ORIGIN/${link}.so)
  set_target_properties(${link}_link PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# A preloaded library, and a view of each vendor's library that it stands in for.
function(calrun_add_front api views)
  add_library(calrun_${api} SHARED core/dlopen_hook.cpp core/shim_loader.cpp ${ARGN}
              ${PROJECT_BINARY_DIR}/generated/${api}/front.cpp)
  # Some of its functions must end in a jump.
  target_compile_options(calrun_${api} PRIVATE -fno-exceptions -O2)
  target_link_libraries(calrun_${api} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(calrun_${api} generate_${api})
  calrun_seal(calrun_${api} ${api}/front.map)
  foreach(view IN LISTS views)
    calrun_add_empty_library(calrun_view_${view} libcalrun_view_${view}.so)
    target_link_libraries(calrun_view_${view} PRIVATE -Wl,--no-as-needed front_link vendor_link)
    add_dependencies(calrun_${api} calrun_view_${view})
    install(TARGETS calrun_view_${view} DESTINATION lib/calrun)
  endforeach()
endfunction()

add_library(calrun_shim_opencl OBJECT
  opencl/arguments.cpp opencl/capabilities.cpp opencl/chain.cpp opencl/client.cpp opencl/command_buffers.cpp
  opencl/contexts.cpp opencl/devices.cpp opencl/entry.cpp
  opencl/events.cpp opencl/forms.cpp opencl/kernels.cpp opencl/maps.cpp opencl/memory.cpp opencl/native_kernels.cpp
  opencl/programs.cpp opencl/queues.cpp opencl/shared_virtual_memory.cpp opencl/sources.cpp opencl/svm_calls.cpp
  opencl/transfers.cpp opencl/unified_memory.cpp opencl/usm_calls.cpp opencl/route.cpp
  opencl/direct/memory_hooks.cpp opencl/direct/process.cpp opencl/direct/work_hooks.cpp
  ${generated}/entries.cpp ${generated}/routes.cpp)
target_link_libraries(calrun_shim_opencl PUBLIC calrun_shim_core calrun_protocol_opencl)
add_dependencies(calrun_shim_opencl generate_opencl)

# One library for all APIs. Its own libstdc++ keeps it clear of the program's.
add_library(calrun_shim SHARED)
target_link_libraries(calrun_shim PRIVATE calrun_shim_direct calrun_shim_opencl)
target_link_options(calrun_shim PRIVATE -static-libstdc++)
calrun_seal(calrun_shim shim.map)

calrun_add_front(opencl opencl)

# By name, so that the tree can be moved: calrun puts the directory on the library path.
file(CONFIGURE OUTPUT ${CALRUN_LIB}/icd/calrun.icd CONTENT "libcalrun_opencl.so\n")

if(CALRUN_CUDA)
  set(generated ${PROJECT_BINARY_DIR}/generated/cuda)
  set_source_files_properties(${generated}/entries.cpp ${generated}/front.cpp ${generated}/routes.cpp PROPERTIES GENERATED TRUE
  SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(calrun_shim_cuda OBJECT
    cuda/advice.cpp cuda/batch_copies.cpp cuda/capture.cpp cuda/client.cpp cuda/context_calls.cpp
    cuda/contexts.cpp cuda/copies.cpp cuda/copy_calls.cpp cuda/devices.cpp cuda/entry.cpp cuda/export_tables.cpp cuda/forms.cpp
    cuda/graphs.cpp cuda/host_functions.cpp cuda/host_memory.cpp cuda/launches.cpp cuda/memory_calls.cpp cuda/modules.cpp
    cuda/nodes.cpp cuda/staging.cpp cuda/streams.cpp cuda/look_ups.cpp cuda/nvml.cpp cuda/route.cpp
    cuda/direct/memory_hooks.cpp cuda/direct/pools.cpp cuda/direct/process.cpp cuda/direct/work_hooks.cpp
    ${generated}/entries.cpp ${generated}/routes.cpp)
  target_link_libraries(calrun_shim_cuda PUBLIC calrun_shim_core calrun_protocol_cuda ${CMAKE_DL_LIBS})
  add_dependencies(calrun_shim_cuda generate_cuda)
  target_link_libraries(calrun_shim PRIVATE calrun_shim_cuda)

  calrun_add_front(cuda "cuda;nvml" cuda/front.cpp)
  # Once it is preloaded, this soname makes it the answer to every request for the driver.
  set_target_properties(calrun_cuda PROPERTIES NO_SONAME ON)
  target_link_options(calrun_cuda PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic LINKER:-z,separate-code)
  file(MAKE_DIRECTORY ${CALRUN_LIB}/cuda)
  foreach(name libcuda.so.1 libcuda.so)
    file(CREATE_LINK ../libcalrun_cuda.so ${CALRUN_LIB}/cuda/${name} SYMBOLIC)
  endforeach()
endif()

if(CALRUN_LEVEL_ZERO)
  set(generated ${PROJECT_BINARY_DIR}/generated/level_zero)
  set_source_files_properties(${generated}/entries.cpp ${generated}/front.cpp ${generated}/tables.cpp
    ${generated}/routes.cpp PROPERTIES
    GENERATED TRUE SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(calrun_shim_level_zero OBJECT
    level_zero/chains.cpp level_zero/client.cpp level_zero/copies.cpp level_zero/drivers.cpp level_zero/entry.cpp
    level_zero/forms.cpp level_zero/host_steps.cpp level_zero/images.cpp level_zero/kernels.cpp level_zero/memory.cpp
    level_zero/modules.cpp level_zero/objects.cpp level_zero/queues.cpp level_zero/spirv.cpp level_zero/waits.cpp
    level_zero/route.cpp level_zero/direct/memory_hooks.cpp level_zero/direct/process.cpp
    level_zero/direct/work_hooks.cpp ${generated}/entries.cpp ${generated}/routes.cpp)
  target_link_libraries(calrun_shim_level_zero PUBLIC calrun_shim_core calrun_protocol_level_zero)
  add_dependencies(calrun_shim_level_zero generate_level_zero)
  target_link_libraries(calrun_shim PRIVATE calrun_shim_level_zero)

  # Two libraries: if the driver's functions were preloaded, the loader would take them for its own.
  calrun_add_front(level_zero level_zero)
  add_library(calrun_level_zero_driver SHARED core/shim_loader.cpp ${generated}/tables.cpp)
  target_compile_options(calrun_level_zero_driver PRIVATE -fno-exceptions)
  target_link_libraries(calrun_level_zero_driver PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(calrun_level_zero_driver generate_level_zero)
  calrun_seal(calrun_level_zero_driver level_zero/front.map)
  add_dependencies(calrun_level_zero calrun_level_zero_driver)
endif()
