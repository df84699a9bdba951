find_library(LEVEL_ZERO_LOADER ze_loader REQUIRED)

add_library(ze_test_support STATIC support/calls.cpp support/compute.cpp)
target_link_libraries(ze_test_support PUBLIC ${LEVEL_ZERO_LOADER} ${CMAKE_DL_LIBS} Threads::Threads)

add_executable(ze-describe clients/describe.cpp)
add_executable(ze-vector-add clients/vector_add.cpp)
foreach(client ze-describe ze-vector-add)
  target_link_libraries(${client} PRIVATE ze_test_support)
endforeach()
target_compile_options(ze-describe PRIVATE ${quick_to_compile})

add_executable(ze-api-tests
  api/fixture.cpp api/devices_test.cpp api/contexts_test.cpp api/queues_test.cpp api/lists_test.cpp api/copies_test.cpp
  api/ordinary_memory_test.cpp api/fills_test.cpp api/events_test.cpp api/fences_test.cpp api/timestamps_test.cpp
  api/modules_test.cpp api/kernels_test.cpp api/launches_test.cpp api/memory_test.cpp api/virtual_memory_test.cpp
  api/images_test.cpp api/ipc_test.cpp api/sysman_test.cpp api/refusals_test.cpp)
target_link_libraries(ze-api-tests PRIVATE ze_test_support GTest::gtest_main)
target_compile_options(ze-api-tests PRIVATE ${quick_to_compile})
foreach(program ze-api-tests ze-vector-add)
  add_dependencies(${program} ze_test ze_test_kernels)
endforeach()

set(ze_test_driver ${PROJECT_BINARY_DIR}/tests/drivers/libze_test.so)
set(ze_test_environment ZE_ENABLE_VALIDATION_LAYER=1 ZE_ENABLE_PARAMETER_VALIDATION=1 ZES_ENABLE_SYSMAN=1
    OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd)
add_test(NAME level-zero.bare COMMAND ze-api-tests --gtest_filter=-*Forwarded*)
set_tests_properties(level-zero.bare PROPERTIES
  TIMEOUT 300 ENVIRONMENT "ZE_ENABLE_ALT_DRIVERS=${ze_test_driver};${ze_test_environment}")

set(ze_tests $<TARGET_FILE:ze-api-tests>)
add_test(NAME level-zero.forwarded COMMAND calrun --route shared ${ze_tests})
add_test(NAME level-zero.through-loader COMMAND calrun --route shared env -u LD_PRELOAD ${ze_tests})
add_test(NAME level-zero.preloaded COMMAND calrun --route shared env -u ZE_ENABLE_ALT_DRIVERS ${ze_tests})
add_test(NAME level-zero.every-call-waits COMMAND calrun --route shared env CAL_ASYNC_CALLS=0 ${ze_tests})
add_test(NAME level-zero.suspending COMMAND calrun --route shared --suspend-after 1ms --compute-limit 99% ${ze_tests})
add_test(NAME level-zero.direct COMMAND calrun --route direct ${ze_tests} --gtest_filter=-*Forwarded*)
# Here shared memory migrates, and queues take turns on one engine.
add_test(NAME level-zero.max.bare
         COMMAND env CAL_TEST_ZE_IDENTITY=max ZE_ENABLE_ALT_DRIVERS=${ze_test_driver} ${ze_tests} --gtest_filter=-*Forwarded*)
add_test(NAME level-zero.max.forwarded COMMAND env CAL_TEST_ZE_IDENTITY=max $<TARGET_FILE:calrun> --route shared ${ze_tests})
set_tests_properties(level-zero.max.bare level-zero.max.forwarded level-zero.direct level-zero.forwarded level-zero.through-loader level-zero.preloaded
  level-zero.every-call-waits level-zero.suspending PROPERTIES TIMEOUT 300 ENVIRONMENT "CAL_L0_DRIVER=${ze_test_driver};${ze_test_environment}")

add_executable(ze-bench-client ../bench/ze_client.cpp)
add_executable(ze-bench-patterns ../bench/ze_patterns.cpp)
foreach(client ze-bench-client ze-bench-patterns)
  target_link_libraries(${client} PRIVATE ze_test_support)
  add_dependencies(${client} ze_test_kernels)
endforeach()

target_sources(unit-tests PRIVATE ../unit/level_zero_test.cpp)
target_link_libraries(unit-tests PRIVATE calrun_protocol_level_zero)
