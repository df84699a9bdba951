# The programs of scripts/bench-scale. Its idle clients are the soak test's.

add_executable(scale-client client.cpp)
target_link_libraries(scale-client PRIVATE test_support)
add_custom_target(scale_programs)
add_dependencies(scale_programs soak_programs scale-client)

if(TARGET cuda_test_support)
  add_executable(cuda-scale-client cuda_client.cpp)
  target_link_libraries(cuda-scale-client PRIVATE cuda_test_support)
  # An rpath would lead to the toolkit's stub, and not to a driver.
  set_target_properties(cuda-scale-client PROPERTIES SKIP_BUILD_RPATH ON)
  add_dependencies(scale_programs cuda-scale-client)
endif()
if(TARGET ze_test_support)
  add_executable(ze-scale-client ze_client.cpp)
  target_link_libraries(ze-scale-client PRIVATE ze_test_support)
  add_dependencies(scale_programs ze-scale-client)
endif()
