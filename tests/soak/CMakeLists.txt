# The programs of scripts/soak, and a short run of it.

add_executable(soak-client client.cpp)
target_link_libraries(soak-client PRIVATE test_support)
add_custom_target(soak_programs)
add_dependencies(soak_programs product soak-client)

if(TARGET cuda_test_support)
  add_executable(cuda-soak-client cuda_client.cpp)
  target_link_libraries(cuda-soak-client PRIVATE cuda_test_support)
  # An rpath would lead to the toolkit's stub, and not to a driver.
  set_target_properties(cuda-soak-client PROPERTIES SKIP_BUILD_RPATH ON)
  add_dependencies(soak_programs cuda-soak-client cuda_test cuda_test_kernels)
endif()
if(TARGET ze_test_support)
  add_executable(ze-soak-client ze_client.cpp)
  target_link_libraries(ze-soak-client PRIVATE ze_test_support)
  add_dependencies(soak_programs ze-soak-client ze_test ze_test_kernels)
endif()

add_test(NAME soak COMMAND /usr/bin/python3 -B -m soak.run --build ${PROJECT_BINARY_DIR} --seconds 30 --kills 50
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
# It keeps every core busy.
set_tests_properties(soak PROPERTIES TIMEOUT 600 RUN_SERIAL ON)
