set(architectures ${CAL_COMPILE_GPU_SM})
if(NOT architectures)
  set(architectures 90)
endif()
list(GET architectures 0 first_architecture)
add_subdirectory(kernels)

find_library(ZSTD_LIBRARY zstd REQUIRED)
find_library(LZ4_LIBRARY lz4 REQUIRED)

set(sources
  core.cpp calls.cpp lookup.cpp lanes.cpp devices.cpp contexts.cpp
  streams.cpp events.cpp stream_operations.cpp regions.cpp allocations.cpp pointer_attributes.cpp
  managed_memory.cpp pools.cpp virtual_memory.cpp copies.cpp memsets.cpp arrays.cpp
  images.cpp cubins.cpp ptx.cpp linking.cpp modules.cpp functions.cpp launches.cpp
  capture.cpp graphs.cpp graph_operations.cpp graph_nodes.cpp graph_executables.cpp graph_references.cpp
  textures.cpp tensor_maps.cpp twin_runtime.cpp checkpoints.cpp)

set(header ${CMAKE_CURRENT_BINARY_DIR}/api.i)
set(entry_points ${CMAKE_CURRENT_BINARY_DIR}/entry_points.cpp)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE toolkit_includes)
# NVIDIA's graphics headers include these. Only the calls' names are read, so empty ones will do.
set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/stand_ins)
foreach(name GL/gl.h EGL/egl.h EGL/eglext.h vdpau/vdpau.h)
  file(CONFIGURE OUTPUT ${stand_ins}/${name} CONTENT "")
endforeach()
add_custom_command(
  OUTPUT ${entry_points}
  BYPRODUCTS ${header}
  COMMAND ${CMAKE_CXX_COMPILER} -E -P -w -x c++ ${toolkit_includes} -I${stand_ins}
          -include ${PROJECT_SOURCE_DIR}/protocol/cuda/api.h -include cudaGLTypedefs.h -include cudaEGLTypedefs.h
          -include cudaVDPAUTypedefs.h /dev/null -o ${header}
  COMMAND ${CALRUN_PYTHON} -B entry_points.py ${entry_points} ${header} ${sources}
  DEPENDS entry_points.py ${sources} ${PROJECT_SOURCE_DIR}/protocol/cuda/api.h
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)

add_library(cuda_test SHARED ${sources} twins.cpp ${entry_points})
# The kernels' macros must not reach other files.
set_source_files_properties(twins.cpp ${entry_points} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(cuda_test PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/drivers
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(cuda_test PRIVATE -O1)
string(REGEX MATCH "^[0-9]+" architecture_number ${first_architecture})
target_compile_definitions(cuda_test PRIVATE TEST_KERNEL_ARCHITECTURE=${architecture_number})
target_link_libraries(cuda_test PRIVATE Threads::Threads ${ZSTD_LIBRARY} ${LZ4_LIBRARY})
# Its threads may outlive a dlclose.
target_link_options(cuda_test PRIVATE
  LINKER:-Bsymbolic LINKER:-z,defs LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# With this directory in LD_LIBRARY_PATH, a program runs on the test driver without calrun.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests/drivers/bare)
foreach(name libcuda.so libcuda.so.1)
  file(CREATE_LINK ../libcuda_test.so ${PROJECT_BINARY_DIR}/tests/drivers/bare/${name} SYMBOLIC)
endforeach()
