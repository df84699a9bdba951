find_package(GTest REQUIRED)
find_library(OPENCL_LOADER OpenCL REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Test macros take the optimiser long, and gain nothing from it.
set(quick_to_compile -O0)

add_library(inner_service STATIC support/inner_service.cpp)
target_link_libraries(inner_service PUBLIC calrun_worker_core calrun_shim_core)
add_executable(unit-tests unit/uncached_copy_test.cpp unit/posting_test.cpp unit/ring_test.cpp unit/session_test.cpp
               unit/settings_test.cpp unit/tenant_test.cpp unit/scheduler_test.cpp
               unit/worker_test.cpp)
target_link_libraries(unit-tests PRIVATE inner_service GTest::gtest_main)
target_compile_options(unit-tests PRIVATE ${quick_to_compile})
add_test(NAME unit COMMAND unit-tests)
if(CALRUN_CUDA AND CALRUN_LEVEL_ZERO)
  add_subdirectory(stress/fuzz fuzz)
endif()
if(CAL_COMPILE_SANITIZER)
  return()
endif()

add_subdirectory(opencl)
if(CUDAToolkit_FOUND)
  add_library(nvtx_listener MODULE support/nvtx_listener.cpp)
  set_target_properties(nvtx_listener PROPERTIES CXX_VISIBILITY_PRESET default)
  # The worker as CAL_COMPILE_USE_NVTX makes it.
  add_executable(worker-with-nvtx ${PROJECT_SOURCE_DIR}/daemon/worker/main.cpp)
  target_link_libraries(worker-with-nvtx PRIVATE $<TARGET_PROPERTY:calrun-worker,LINK_LIBRARIES>)
  target_compile_definitions(worker-with-nvtx PRIVATE CALRUN_NVTX)
  target_compile_options(worker-with-nvtx PRIVATE ${quick_to_compile})
endif()

# Both must be of the LLVM that PoCL was built with.
find_program(SPIR_CLANG NAMES clang-15 clang-18)
find_program(SPIRV_TRANSLATOR NAMES llvm-spirv-15 llvm-spirv-18)
if(CALRUN_LEVEL_ZERO)
  file(STRINGS ${LEVEL_ZERO_INCLUDE_DIR}/level_zero/ze_api.h recent_level_zero REGEX "ZE_API_VERSION_1_12 =")
endif()
if(recent_level_zero AND SPIR_CLANG AND SPIRV_TRANSLATOR)
  add_subdirectory(level_zero/driver drivers/level_zero)
  add_subdirectory(level_zero)
elseif(CAL_COMPILE_ALL_APIS)
  message(FATAL_ERROR "Level Zero's tests need headers of API 1.12, and clang and llvm-spirv, 15 or 18")
elseif(CALRUN_LEVEL_ZERO)
  message(NOTICE "Level Zero's tests are left out: they need headers of API 1.12, and clang and llvm-spirv, 15 or 18")
endif()
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda/driver drivers/cuda)
  add_subdirectory(cuda)
  add_subdirectory(hardware)
else()
  message(NOTICE "CUDA's tests are left out: their kernels need the toolkit, 13.0 or later")
endif()
add_subdirectory(stress/property property)

# A directory's client for each API that is built, as NAME-client, cuda-NAME-client and ze-NAME-client, and the target
# NAME_programs for all that they need.
function(calrun_add_clients name)
  add_executable(${name}-client client.cpp)
  target_link_libraries(${name}-client PRIVATE test_support)
  add_custom_target(${name}_programs)
  add_dependencies(${name}_programs product ${name}-client)
  foreach(api cuda ze)
    if(TARGET ${api}_test_support)
      add_executable(${api}-${name}-client ${api}_client.cpp)
      target_link_libraries(${api}-${name}-client PRIVATE ${api}_test_support)
      # An rpath would lead to the toolkit's stub, and not to a driver.
      set_target_properties(${api}-${name}-client PROPERTIES SKIP_BUILD_RPATH ON)
      add_dependencies(${name}_programs ${api}-${name}-client ${api}_test ${api}_test_kernels)
    endif()
  endforeach()
endfunction()
add_subdirectory(stress/soak soak)
add_subdirectory(stress/scale scale)

# The system's Python, because that is where the pytest and PyOpenCL packages are.
file(GLOB python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py */*/test_*.py)
foreach(file IN LISTS python_tests)
  string(REGEX REPLACE "^(.*/)?(.+)/test_(.*)\\.py" "\\2.\\3" name ${file})
  add_test(NAME ${name} COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "CALRUN_BUILD=${PROJECT_BINARY_DIR}")
endforeach()

add_test(NAME suites.piglit COMMAND ${CALRUN_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/system/suites/compare.py
         --calrun $<TARGET_FILE:calrun> --piglit --only "^piglit: (api|custom)@" --timeout 120)

# The checks are about PoCL, also on a machine that has a GPU.
get_directory_property(all_tests TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd)
set_tests_properties(${all_tests} PROPERTIES TIMEOUT 600)
