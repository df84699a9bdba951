set(generated ${PROJECT_BINARY_DIR}/generated/opencl)
set_source_files_properties(${generated}/handlers.cpp PROPERTIES GENERATED TRUE
  SKIP_UNITY_BUILD_INCLUSION ON)

add_library(calrun_daemon_common STATIC common/programs.cpp common/start_lock.cpp common/suspects.cpp)
target_link_libraries(calrun_daemon_common PUBLIC calrun_protocol)

add_executable(calrun
  launcher/apis.cpp launcher/call_reports.cpp launcher/command_line.cpp launcher/doctor.cpp launcher/main.cpp
  launcher/metrics.cpp launcher/observer.cpp launcher/run_command.cpp launcher/service_control.cpp
  launcher/service_start.cpp launcher/shell_script.cpp launcher/status_text.cpp launcher/top.cpp)
target_link_libraries(calrun PRIVATE calrun_daemon_common CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(calrun generate_opencl)
set_target_properties(calrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CALRUN_BIN})

add_executable(calrun-supervisor
  supervisor/helpers.cpp supervisor/holders.cpp supervisor/main.cpp supervisor/processes.cpp supervisor/service.cpp
  supervisor/self_tests.cpp
  supervisor/slots.cpp supervisor/status.cpp supervisor/watch.cpp supervisor/worker_process.cpp supervisor/workers.cpp)
target_link_libraries(calrun-supervisor PRIVATE calrun_daemon_common nlohmann_json::nlohmann_json)

add_library(calrun_worker_core STATIC
  worker/backend.cpp worker/backlog.cpp worker/client_link.cpp worker/driver_library.cpp worker/handle_table.cpp
  worker/lifeline.cpp worker/memory_cache.cpp worker/own_addresses.cpp worker/print_desk.cpp worker/reception.cpp
  worker/segments.cpp worker/session.cpp worker/spare_blocks.cpp worker/tenant.cpp
  worker/working_directory.cpp)
target_link_libraries(calrun_worker_core PUBLIC calrun_daemon_common)

add_library(calrun_worker_opencl STATIC
  opencl/backend.cpp opencl/client.cpp opencl/devices.cpp opencl/driver.cpp opencl/events.cpp opencl/extensions.cpp opencl/flusher.cpp
  opencl/held_commands.cpp
  opencl/kernels.cpp opencl/memory.cpp opencl/platforms.cpp opencl/printing.cpp opencl/programs.cpp opencl/queues.cpp
  opencl/signature.cpp opencl/svm.cpp opencl/transfers.cpp opencl/user_events.cpp opencl/watcher.cpp
  ${generated}/handlers.cpp)
target_link_libraries(calrun_worker_opencl PUBLIC calrun_worker_core calrun_protocol_opencl ${CMAKE_DL_LIBS})
add_dependencies(calrun_worker_opencl generate_opencl)

add_library(calrun_worker_malloc OBJECT worker_malloc.cpp)
target_link_libraries(calrun_worker_malloc PUBLIC calrun_worker_core ${CMAKE_DL_LIBS})

add_executable(calrun-worker worker_main.cpp)
target_link_libraries(calrun-worker PRIVATE calrun_worker_malloc calrun_worker_opencl)
if(CAL_COMPILE_USE_NVTX)
  target_compile_definitions(calrun-worker PRIVATE CALRUN_NVTX)
endif()

add_executable(calrun-probe probe/main.cpp probe/opencl.cpp probe/self_test.cpp probe/steps.cpp)
target_link_libraries(calrun-probe PRIVATE calrun_protocol ${CMAKE_DL_LIBS})

if(CALRUN_CUDA)
  target_sources(calrun-probe PRIVATE probe/cuda.cpp)
  target_link_libraries(calrun-probe PRIVATE calrun_protocol_cuda)
  # Static, so that the worker runs on a host that lacks them.
  find_library(ZSTD_ARCHIVE libzstd.a REQUIRED)
  find_library(LZ4_ARCHIVE liblz4.a REQUIRED)
  set_source_files_properties(${PROJECT_BINARY_DIR}/generated/cuda/handlers.cpp PROPERTIES GENERATED TRUE
  SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(calrun_worker_cuda STATIC
    cuda/awaited_values.cpp
    cuda/backend.cpp cuda/capture.cpp cuda/client.cpp cuda/client_text.cpp cuda/code_traits.cpp cuda/context.cpp
    cuda/context_calls.cpp cuda/copies.cpp cuda/device_mask.cpp cuda/devices.cpp cuda/driver.cpp cuda/graphs.cpp
    cuda/host_calls.cpp cuda/jit_options.cpp cuda/kernel_arguments.cpp cuda/launches.cpp cuda/ledger.cpp cuda/machine.cpp
    cuda/memory.cpp cuda/modules.cpp cuda/nodes.cpp cuda/ranges.cpp cuda/reaper.cpp cuda/sharing.cpp cuda/streams.cpp
    cuda/translation.cpp cuda/virtual_memory.cpp cuda/watcher.cpp ${PROJECT_BINARY_DIR}/generated/cuda/handlers.cpp)
  target_link_libraries(calrun_worker_cuda PUBLIC calrun_worker_core calrun_protocol_cuda ${ZSTD_ARCHIVE} ${LZ4_ARCHIVE}
                        ${CMAKE_DL_LIBS})
  add_dependencies(calrun_worker_cuda generate_cuda)
  target_link_libraries(calrun-worker PRIVATE calrun_worker_cuda)
  add_dependencies(calrun generate_cuda)
endif()

if(CALRUN_LEVEL_ZERO)
  target_sources(calrun-probe PRIVATE probe/level_zero.cpp)
  set(generated ${PROJECT_BINARY_DIR}/generated/level_zero)
  set_source_files_properties(${generated}/handlers.cpp PROPERTIES GENERATED TRUE SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(calrun_worker_level_zero STATIC
    level_zero/addresses.cpp level_zero/backend.cpp level_zero/client.cpp level_zero/devices.cpp level_zero/driver.cpp
    level_zero/ledger.cpp
    level_zero/lists.cpp level_zero/machine.cpp level_zero/memory.cpp level_zero/modules.cpp level_zero/queues.cpp
    level_zero/waits.cpp level_zero/watcher.cpp ${generated}/handlers.cpp)
  target_link_libraries(calrun_worker_level_zero PUBLIC calrun_worker_core calrun_protocol_level_zero ${CMAKE_DL_LIBS})
  add_dependencies(calrun_worker_level_zero generate_level_zero)
  target_link_libraries(calrun-worker PRIVATE calrun_worker_level_zero)
  add_dependencies(calrun generate_level_zero)
endif()

set_target_properties(calrun-supervisor calrun-worker calrun-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CALRUN_LIB})
# All start under the command's library path. And a driver may bring a newer libstdc++ of its own, as Intel's CPU
# runtime does, which cannot be loaded once the system's is.
foreach(program calrun calrun-supervisor calrun-worker calrun-probe)
  target_link_options(${program} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
endforeach()
