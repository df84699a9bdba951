# Only a build with the address sanitizer makes the program. In any other, the sources are here for the linter.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL commands.cpp main.cpp parsers.cpp
            ${PROJECT_SOURCE_DIR}/shim/opencl/sources.cpp)
target_link_libraries(fuzz_targets PUBLIC inner_service calrun_worker_opencl calrun_worker_cuda calrun_worker_level_zero)
add_dependencies(fuzz_targets generated)

if(CAL_COMPILE_SANITIZER STREQUAL address)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
