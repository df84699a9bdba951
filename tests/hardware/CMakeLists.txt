# The programs of the hardware check (docs/hardware-check.md), and the benchmark's CUDA client.

add_library(hardware_stages STATIC programs/stages.cpp programs/own_context.cpp)
target_link_libraries(hardware_stages PUBLIC ${CMAKE_DL_LIBS})
target_compile_options(hardware_stages PUBLIC ${quick_to_compile})

add_executable(bench-cuda-client ../bench/cuda_client.cpp)
add_executable(bench-cuda-patterns ../bench/cuda_patterns.cpp)
add_executable(kernel-text programs/kernel_text.cpp)
add_executable(cublas-sgemm programs/cublas_sgemm.cpp)
target_link_libraries(bench-cuda-client PRIVATE cuda_test_support)
target_link_libraries(bench-cuda-patterns PRIVATE cuda_test_support)
target_link_libraries(kernel-text PRIVATE cuda_test_support hardware_stages)
target_link_libraries(cublas-sgemm PRIVATE cuda_test_support hardware_stages)
add_dependencies(bench-cuda-client cuda_test_kernels)
add_dependencies(bench-cuda-patterns cuda_test_kernels)
add_dependencies(kernel-text cuda_test_kernels)

get_directory_property(all_code DIRECTORY ../cuda/driver/kernels DEFINITION all_code)
add_custom_command(
  OUTPUT runtime.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -c -std=c++20 ${all_code} -Xcompiler=-fPIC,-Wall,-Wextra
          $<$<BOOL:${CAL_COMPILE_WERROR}>:-Werror=all-warnings> -I${PROJECT_SOURCE_DIR} -o runtime.o
          ${CMAKE_CURRENT_SOURCE_DIR}/programs/runtime.cu
  DEPENDS programs/runtime.cu programs/stages.h
  COMMAND_EXPAND_LISTS VERBATIM)
add_executable(cudart-static runtime.o)
add_executable(cudart-shared runtime.o)
set_target_properties(cudart-static cudart-shared PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(cudart-static PRIVATE hardware_stages CUDA::cudart_static)
target_link_libraries(cudart-shared PRIVATE hardware_stages CUDA::cudart)
# With Makefiles, two targets must not make runtime.o at once.
add_dependencies(cudart-shared cudart-static)

# It takes the libcudart beside it, whichever the host has.
get_target_property(cudart CUDA::cudart IMPORTED_LOCATION)
configure_file(${cudart} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/libcudart.so.${CUDAToolkit_VERSION_MAJOR} COPYONLY)
target_link_options(cudart-shared PRIVATE LINKER:--disable-new-dtags,-rpath,$ORIGIN)

set(programs bench-cuda-client kernel-text cublas-sgemm cudart-static cudart-shared)
# An rpath would lead to the toolkit's stub, and not to a driver.
set_target_properties(${programs} bench-cuda-patterns PROPERTIES SKIP_BUILD_RPATH ON)

# pack.py reads the list.
list(APPEND programs cuda-api-tests api-tests)
if(TARGET ze_test)
  list(APPEND programs ze-api-tests ze-bench-client ze-describe)
endif()
file(CONFIGURE OUTPUT programs.txt CONTENT "${programs}")
add_custom_target(hardware_programs)
add_dependencies(hardware_programs product ${programs})
