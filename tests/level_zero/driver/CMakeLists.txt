add_subdirectory(kernels)

set(sources
  core.cpp devices.cpp properties.cpp sysman.cpp memory.cpp allocations.cpp virtual_memory.cpp
  queues.cpp lists.cpp events.cpp copies.cpp newer.cpp ipc.cpp migration.cpp intel.cpp fabrics.cpp
  spirv.cpp spirv_rewrites.cpp translation.cpp opencl.cpp modules.cpp kernels.cpp images.cpp)

set(entry_points ${CMAKE_CURRENT_BINARY_DIR}/entry_points.cpp)
add_custom_command(
  OUTPUT ${entry_points}
  COMMAND ${CALRUN_PYTHON} -B entry_points.py ${entry_points} ${LEVEL_ZERO_INCLUDE_DIR}/level_zero ${sources}
  DEPENDS entry_points.py ${sources} ${LEVEL_ZERO_INCLUDE_DIR}/level_zero/ze_ddi.h
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)

add_library(ze_test SHARED ${sources} ${entry_points})
set_source_files_properties(${entry_points} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(ze_test PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/drivers
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(ze_test PRIVATE -O1)
target_compile_definitions(ze_test PRIVATE
  SPIR_CLANG="${SPIR_CLANG}" SPIRV_TRANSLATOR="${SPIRV_TRANSLATOR}" TRANSLATION_CACHE="${CMAKE_CURRENT_BINARY_DIR}/cache")
target_link_libraries(ze_test PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Its threads may outlive a dlclose.
target_link_options(ze_test PRIVATE
  LINKER:-z,defs LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
