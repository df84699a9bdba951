add_executable(rogue clients/rogue.cpp)
target_link_libraries(rogue PRIVATE calrun_shim_core calrun_protocol_opencl)
target_compile_options(rogue PRIVATE ${quick_to_compile})

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
foreach(layer failing_layer awkward_layer discrete_layer)
  add_library(${layer} MODULE layers/${layer}.cpp)
  set_target_properties(${layer} PROPERTIES CXX_VISIBILITY_PRESET default)
endforeach()

add_library(test_support STATIC support/compute.cpp)
target_link_libraries(test_support PUBLIC ${OPENCL_LOADER} ${CMAKE_DL_LIBS} Threads::Threads)

add_executable(vector-add clients/vector_add.cpp)
add_executable(scenario clients/scenarios.cpp)
add_executable(bench-client ../bench/client.cpp)
add_executable(bench-patterns ../bench/opencl_patterns.cpp)
foreach(client vector-add scenario bench-client bench-patterns)
  target_link_libraries(${client} PRIVATE test_support)
endforeach()

add_executable(api-tests
  api/contexts_test.cpp api/events_test.cpp api/extensions_test.cpp api/held_commands_test.cpp api/host_memory_test.cpp
  api/images_test.cpp api/kernels_test.cpp api/maps_test.cpp api/pipes_test.cpp api/spirv_test.cpp api/svm_test.cpp
  api/transfers_test.cpp api/usm_test.cpp)
target_link_libraries(api-tests PRIVATE test_support GTest::gtest_main)
target_compile_options(api-tests PRIVATE ${quick_to_compile})
add_dependencies(api-tests generate_opencl)
target_sources(unit-tests PRIVATE ../unit/opencl_sources_test.cpp ${PROJECT_SOURCE_DIR}/shim/opencl/sources.cpp)
set(api_tests $<TARGET_FILE:api-tests>)
add_test(NAME api.bare COMMAND ${api_tests} --gtest_filter=-*Forwarded*)
add_test(NAME api.preloaded COMMAND calrun --route shared ${api_tests})
add_test(NAME api.direct COMMAND calrun --route direct --memory-limit 100% ${api_tests} --gtest_filter=-*Forwarded*)
add_test(NAME api.through-loader COMMAND calrun env -u LD_PRELOAD ${api_tests})
add_test(NAME api.every-call-waits COMMAND calrun --route shared env CAL_ASYNC_CALLS=0 ${api_tests})
add_test(NAME api.suspending COMMAND calrun --route shared --suspend-after 1ms --compute-limit 99% env CAL_COPY_AFTER=1ms ${api_tests})
# Freed memory is overwritten, so that the worker's use of it shows.
add_test(NAME api.sub-devices COMMAND env MALLOC_PERTURB_=165 $<TARGET_FILE:calrun> --route shared ${api_tests}
         --gtest_filter=Forwarded*SubDevice* --gtest_repeat=60 --gtest_break_on_failure)

# The checks are about PoCL, also on a machine that has a GPU.
get_directory_property(all_tests TESTS)
set_tests_properties(${all_tests} PROPERTIES TIMEOUT 600 ENVIRONMENT OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd)
