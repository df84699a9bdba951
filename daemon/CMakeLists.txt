set(generated ${PROJECT_BINARY_DIR}/generated/opencl)
set_source_files_properties(${generated}/handlers.cpp PROPERTIES GENERATED TRUE)

add_library(calrun_daemon_common STATIC common/programs.cpp)
target_link_libraries(calrun_daemon_common PUBLIC calrun_protocol)

add_executable(calrun
  launcher/command_line.cpp launcher/main.cpp launcher/run_command.cpp launcher/service_control.cpp
  launcher/service_start.cpp launcher/shell_script.cpp)
target_link_libraries(calrun PRIVATE calrun_daemon_common CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(calrun generate_opencl)
set_target_properties(calrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CALRUN_BIN})

add_executable(calrun-supervisor
  supervisor/holders.cpp supervisor/main.cpp supervisor/processes.cpp supervisor/service.cpp supervisor/watch.cpp
  supervisor/worker_process.cpp)
target_link_libraries(calrun-supervisor PRIVATE calrun_daemon_common nlohmann_json::nlohmann_json)

add_library(calrun_worker_core STATIC
  worker/backend.cpp worker/client_link.cpp worker/handle_table.cpp worker/print_desk.cpp worker/reception.cpp
  worker/segments.cpp worker/session.cpp worker/working_directory.cpp)
target_link_libraries(calrun_worker_core PUBLIC calrun_daemon_common)

add_executable(calrun-worker
  worker_main.cpp opencl/backend.cpp opencl/client.cpp opencl/devices.cpp opencl/driver.cpp opencl/events.cpp
  opencl/kernels.cpp opencl/memory.cpp opencl/platforms.cpp opencl/printing.cpp opencl/programs.cpp opencl/queues.cpp
  opencl/signature.cpp opencl/svm.cpp opencl/transfers.cpp opencl/user_events.cpp opencl/watcher.cpp
  ${generated}/handlers.cpp)
target_link_libraries(calrun-worker PRIVATE calrun_worker_core calrun_protocol_opencl ${CMAKE_DL_LIBS})
add_dependencies(calrun-worker generate_opencl)

set_target_properties(calrun-supervisor calrun-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CALRUN_LIB})
# All three start under the command's library path. And a driver may bring a newer libstdc++ of its own, as Intel's CPU
# runtime does, which cannot be loaded once the system's is.
foreach(program calrun calrun-supervisor calrun-worker)
  target_link_options(${program} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
endforeach()
