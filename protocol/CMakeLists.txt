# The first python3 on the path may be a private one that lacks the system's packages.
find_program(PYTHON_ON_PATH python3)
foreach(candidate ${CALRUN_PYTHON} ${PYTHON_ON_PATH} /usr/bin/python3)
  execute_process(COMMAND ${candidate} -B -m generator --help WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
                  RESULT_VARIABLE lacking OUTPUT_QUIET ERROR_QUIET)
  if(NOT lacking)
    set(CALRUN_PYTHON ${candidate} CACHE FILEPATH "A Python with jinja2 and pycparser" FORCE)
    break()
  endif()
endforeach()
if(lacking)
  message(FATAL_ERROR "The generator needs Python 3.10 with jinja2, pycparser and tomli: run scripts/install-packages")
endif()

file(GLOB_RECURSE generator_files CONFIGURE_DEPENDS generator/*.py generator/*.jinja)

add_custom_target(generated)

# Defines the target generate_<api>, which writes into generated/<api>/ in the build directory.
function(calrun_generate api vendor_directory)
  set(directory ${PROJECT_BINARY_DIR}/generated/${api})
  file(GLOB outputs RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/generator/templates generator/templates/*.jinja)
  list(TRANSFORM outputs REPLACE "^(.*)\\.jinja$" "${directory}/\\1")
  add_custom_command(
    OUTPUT ${directory}/stamp
    BYPRODUCTS ${outputs}
    COMMAND ${CALRUN_PYTHON} -B -m generator spec/${api}.toml --root ${PROJECT_SOURCE_DIR} --output ${directory}
            --compiler ${CMAKE_C_COMPILER} --include ${vendor_directory}
    COMMAND ${CMAKE_COMMAND} -E touch ${directory}/stamp
    DEPENDS spec/${api}.toml ${api}/api.h ${generator_files} ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Generating the ${api} forwarders"
    VERBATIM)
  add_custom_target(generate_${api} DEPENDS ${directory}/stamp)
  add_dependencies(generated generate_${api})
endfunction()

file(GLOB opencl_headers ${OPENCL_INCLUDE_DIR}/CL/*.h)
calrun_generate(opencl ${OPENCL_INCLUDE_DIR} ${opencl_headers})

# Hand-written commands are laid out by the code on both sides, so all of it goes into the protocol's version.
file(GLOB_RECURSE protocol_inputs CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/protocol/*
     ${PROJECT_SOURCE_DIR}/shim/* ${PROJECT_SOURCE_DIR}/daemon/*)
list(FILTER protocol_inputs INCLUDE REGEX "\\.(h|cpp|toml|py|jinja)$")
list(TRANSFORM protocol_inputs PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/generated/version.cpp
  COMMAND ${CMAKE_COMMAND} -DRELEASE=${PROJECT_VERSION} "-DINPUTS=${protocol_inputs}"
          -DOUTPUT=${PROJECT_BINARY_DIR}/generated/version.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/version.cmake
  DEPENDS ${protocol_inputs} version.cmake ${PROJECT_SOURCE_DIR}/CMakeLists.txt
  VERBATIM)

set_source_files_properties(${PROJECT_BINARY_DIR}/generated/version.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(calrun_protocol STATIC
  control.cpp endpoint.cpp environment.cpp files.cpp job.cpp log.cpp options.cpp ring.cpp self_test.cpp settings.cpp
  shared_memory.cpp text.cpp uncached_copy.cpp waiting.cpp wire.cpp policy/device_registry.cpp policy/scheduler.cpp
  policy/tenant.cpp ${PROJECT_BINARY_DIR}/generated/version.cpp)
target_link_libraries(calrun_protocol PUBLIC Boost::headers Threads::Threads PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(options.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(calrun_protocol PRIVATE CALRUN_DEDICATED_STREAMS="$<BOOL:${CAL_COMPILE_ASYNC}>")
target_include_directories(calrun_protocol SYSTEM
  PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>
  PRIVATE $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>)
# Compiled in, never linked: an application may bring other versions of both.
set_source_files_properties(log.cpp text.cpp PROPERTIES COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")

add_library(calrun_protocol_opencl STATIC opencl/image_layout.cpp)
target_link_libraries(calrun_protocol_opencl PUBLIC calrun_protocol)
add_dependencies(calrun_protocol_opencl generate_opencl)

if(CALRUN_CUDA)
  find_path(CUDA_HEADER_DIR cuda.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH REQUIRED)
  calrun_generate(cuda ${CUDA_HEADER_DIR} ${CUDA_HEADER_DIR}/cuda.h)
  add_library(calrun_protocol_cuda STATIC cuda/device_facts.cpp cuda/image.cpp)
  target_link_libraries(calrun_protocol_cuda PUBLIC calrun_protocol)
  add_dependencies(calrun_protocol_cuda generate_cuda)
endif()

if(CALRUN_LEVEL_ZERO)
  file(GLOB level_zero_headers ${LEVEL_ZERO_INCLUDE_DIR}/level_zero/*.h)
  calrun_generate(level_zero ${LEVEL_ZERO_INCLUDE_DIR} ${level_zero_headers})
  add_library(calrun_protocol_level_zero STATIC level_zero/affinity_mask.cpp level_zero/links.cpp)
  target_link_libraries(calrun_protocol_level_zero PUBLIC calrun_protocol)
  add_dependencies(calrun_protocol_level_zero generate_level_zero)
endif()
