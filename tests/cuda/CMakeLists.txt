add_library(cuda_test_support STATIC support/driver.cpp)
target_link_libraries(cuda_test_support PUBLIC CUDA::cuda_driver ${CMAKE_DL_LIBS} Threads::Threads)

add_executable(cuda-api-tests
  api/fixture.cpp api/graph_fixture.cpp api/boxes.cpp api/devices_test.cpp api/contexts_test.cpp api/modules_test.cpp
  api/linking_test.cpp api/launches_test.cpp api/memory_test.cpp api/pools_test.cpp api/virtual_memory_test.cpp
  api/pointers_test.cpp api/copies_test.cpp api/box_copies_test.cpp api/memsets_test.cpp api/arrays_test.cpp
  api/peers_test.cpp api/streams_test.cpp api/events_test.cpp api/capture_test.cpp api/graphs_test.cpp
  api/graph_nodes_test.cpp api/entry_points_test.cpp api/refusals_test.cpp api/per_thread_test.cpp)
target_link_libraries(cuda-api-tests PRIVATE cuda_test_support GTest::gtest_main)
target_compile_options(cuda-api-tests PRIVATE ${quick_to_compile})
# An rpath would lead to the toolkit's stub, and not to a driver.
set_target_properties(cuda-api-tests PROPERTIES SKIP_BUILD_RPATH ON)
# It gives the names in cuda.h other meanings.
set_source_files_properties(api/per_thread_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(cuda-api-tests cuda_test cuda_test_kernels)

set(drivers ${PROJECT_BINARY_DIR}/tests/drivers)
add_test(NAME cuda.bare COMMAND cuda-api-tests --gtest_filter=-*Forwarded*)
add_test(NAME cuda.forwarded COMMAND calrun --route shared $<TARGET_FILE:cuda-api-tests>)
add_test(NAME cuda.every-call-waits COMMAND calrun --route shared env CAL_ASYNC_CALLS=0 $<TARGET_FILE:cuda-api-tests>)
add_test(NAME cuda.suspending COMMAND calrun --route shared --suspend-after 1ms --compute-limit 99% $<TARGET_FILE:cuda-api-tests>)
add_test(NAME cuda.direct COMMAND calrun --route direct --memory-limit 100% $<TARGET_FILE:cuda-api-tests>
         --gtest_filter=-*Forwarded*)
set_tests_properties(cuda.bare PROPERTIES TIMEOUT 300 ENVIRONMENT LD_LIBRARY_PATH=${drivers}/bare)
set_tests_properties(cuda.forwarded cuda.every-call-waits cuda.suspending cuda.direct PROPERTIES
  TIMEOUT 300 ENVIRONMENT CAL_CUDA_DRIVER=${drivers}/libcuda_test.so)

target_sources(unit-tests PRIVATE ../unit/cuda_test.cpp)
target_link_libraries(unit-tests PRIVATE calrun_worker_cuda)
add_dependencies(unit-tests cuda_test_kernels)
