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

# What both sides lay out by hand. With each API's generated description, it makes the wire version.
set(wire_files config/client_policy.h config/process_traits.h ipc/call_log.h ipc/commands.h ipc/control.h ipc/control.cpp
    ipc/shared_layout.h ipc/wire.h ipc/worker_page.h base/limits.h policy/page.h)
foreach(api IN LISTS CALRUN_APIS)
  set(directory ${PROJECT_BINARY_DIR}/generated/${api})
  file(GLOB outputs RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/generator/templates generator/templates/*.jinja)
  list(TRANSFORM outputs REPLACE "^(.*)\\.jinja$" "${directory}/\\1")
  add_custom_command(
    OUTPUT ${directory}/stamp
    BYPRODUCTS ${outputs}
    COMMAND ${CALRUN_PYTHON} -B -m generator ${api}/spec.toml --root ${PROJECT_SOURCE_DIR} --output ${directory}
            --compiler ${CMAKE_C_COMPILER} --include ${${api}_include}
    COMMAND ${CMAKE_COMMAND} -E touch ${directory}/stamp
    DEPENDS ${api}/spec.toml ${api}/api.h ${generator_files} ${${api}_headers}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Generating the ${api} forwarders"
    VERBATIM)
  add_custom_target(generate_${api} DEPENDS ${directory}/stamp)
  add_dependencies(generated generate_${api})
  file(GLOB layouts CONFIGURE_DEPENDS ${api}/messages.h ${api}/wire_types.h ${api}/transfer_plan.h
       ${api}/build_files.cpp)
  list(APPEND wire_files ${layouts} ${directory}/wire.txt)

  calrun_sources(sources ${api})
  add_library(calrun_protocol_${api} STATIC ${sources})
  target_link_libraries(calrun_protocol_${api} PUBLIC calrun_protocol)
  string(APPEND built_apis " X(${api})")
  string(APPEND built_ops "#include \"generated/${api}/ops.h\"\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/built_apis.h
     CONTENT "#pragma once\n${built_ops}#define CALRUN_FOR_EACH_BUILT_API(X)${built_apis}\n")

set(version ${PROJECT_BINARY_DIR}/generated/version.cpp)
add_custom_command(
  OUTPUT ${version}
  COMMAND ${CALRUN_PYTHON} -B -m generator.version ${PROJECT_VERSION} ${version} ${wire_files}
  DEPENDS ${wire_files} generator/version.py
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)

calrun_sources(sources base config ipc policy)
add_library(calrun_protocol STATIC ${sources} ${version})
add_dependencies(calrun_protocol generated)
target_link_libraries(calrun_protocol PUBLIC Boost::headers Threads::Threads ${CMAKE_DL_LIBS}
                      PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(config/options.cpp ${version} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(calrun_protocol PRIVATE CALRUN_DEDICATED_STREAMS="$<BOOL:${CAL_COMPILE_ASYNC}>")
target_include_directories(calrun_protocol SYSTEM
  PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>
  PRIVATE $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>)
# Compiled in, never linked: an application may bring other versions of both.
set_source_files_properties(base/log.cpp base/text.cpp PROPERTIES COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")
