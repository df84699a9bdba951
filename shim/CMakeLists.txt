set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CALRUN_LIB})

# Exports only what the version script lists, and stays loaded: its threads and callbacks outlive any dlclose.
function(calrun_seal target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${script}
                      LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${script})
endfunction()

calrun_sources(sources core)
list(FILTER sources EXCLUDE REGEX "/(cancellation|dlopen_hook|shim_loader)\\.cpp$")
add_library(calrun_shim_core STATIC ${sources})
target_link_libraries(calrun_shim_core PUBLIC calrun_protocol)

# One library for all APIs. Its own libstdc++ keeps it clear of the program's.
calrun_sources(sources direct)
add_library(calrun_shim SHARED ${sources} core/cancellation.cpp)
# The cancellation points. A test checks that the shim uses no other.
foreach(point close connect fclose fflush fopen fopen64 fprintf fputc fputs fwrite nanosleep open openat poll pread
              pthread_cond_wait read recv recvmsg sendmsg write writev)
  target_link_options(calrun_shim PRIVATE LINKER:--wrap=${point})
  string(APPEND points " X(${point})")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/cancellation_points.h
     CONTENT "#pragma once\n#define CALRUN_FOR_EACH_CANCELLATION_POINT(X)${points}\n")
target_link_options(calrun_shim PRIVATE -static-libstdc++)
calrun_seal(calrun_shim shim.map)
add_dependencies(product calrun_shim)

# A view has no code, only two dependencies: see load_view().
file(CONFIGURE OUTPUT empty.c CONTENT "")
function(calrun_add_empty_library name soname)
  add_library(${name} SHARED empty.c)
  set_target_properties(${name} PROPERTIES NO_SONAME ON SKIP_BUILD_RPATH ON UNITY_BUILD OFF)
  # Through a file, because make, ninja and the shell would each take a dollar sign for their own.
  file(CONFIGURE OUTPUT ${name}.options CONTENT "-soname=${soname}\n")
  target_link_options(${name} PRIVATE -nostdlib "LINKER:@${CMAKE_CURRENT_BINARY_DIR}/${name}.options")
endfunction()
foreach(link front vendor)
  calrun_add_empty_library(${link}_link $ORIGIN/${link}.so)
  set_target_properties(${link}_link PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# A view of one of the vendor's libraries that this API's front stands in for.
function(calrun_add_view api view)
  calrun_add_empty_library(calrun_view_${view} libcalrun_view_${view}.so)
  target_link_libraries(calrun_view_${view} PRIVATE -Wl,--no-as-needed front_link vendor_link)
  add_dependencies(calrun_${api} calrun_view_${view})
  install(TARGETS calrun_view_${view} DESTINATION lib/calrun)
endfunction()

# Fronts are preloaded into programs on any glibc. Linked to this, they ask for no version of these functions.
file(CONFIGURE OUTPUT dl.c CONTENT "void dladdr() {} void dlerror() {} void dlopen() {} void dlsym() {}\n")
add_library(dl_link SHARED dl.c)
set_target_properties(dl_link PROPERTIES NO_SONAME ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(dl_link PRIVATE -nostdlib LINKER:-soname,libdl.so.2)

# A library that programs or loaders open, and that loads the shim.
function(calrun_add_front name api)
  add_library(${name} SHARED core/shim_loader.cpp ${ARGN})
  # Some of its functions must end in a jump.
  target_compile_options(${name} PRIVATE -fno-exceptions -O2)
  target_include_directories(${name} SYSTEM PRIVATE $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${name} PRIVATE dl_link)
  set_target_properties(${name} PROPERTIES SKIP_BUILD_RPATH ON)
  add_dependencies(${name} generate_${api})
  add_dependencies(product ${name})
  calrun_seal(${name} ${api}/front.map)
endfunction()

foreach(api IN LISTS CALRUN_APIS)
  calrun_sources(sources ${api} ${api}/direct)
  list(FILTER sources EXCLUDE REGEX "/front\\.cpp$")
  calrun_generated_sources(generated ${api} entries.cpp routes.cpp)
  add_library(calrun_shim_${api} OBJECT ${sources} ${generated})
  target_link_libraries(calrun_shim_${api} PUBLIC calrun_shim_core calrun_protocol_${api})
  target_link_libraries(calrun_shim PRIVATE calrun_shim_${api})
  calrun_generated_sources(generated ${api} front.cpp)
  calrun_add_front(calrun_${api} ${api} core/dlopen_hook.cpp ${generated})
  calrun_add_view(${api} ${api})
endforeach()

# By name, so that the tree can be moved: calrun puts the directory on the library path.
file(CONFIGURE OUTPUT ${CALRUN_LIB}/icd/calrun.icd CONTENT "libcalrun_opencl.so\n")

if(CALRUN_CUDA)
  target_sources(calrun_cuda PRIVATE cuda/front.cpp)
  calrun_add_view(cuda nvml)
  # Once it is preloaded, this soname makes it the answer to every request for the driver.
  set_target_properties(calrun_cuda PROPERTIES NO_SONAME ON)
  target_link_options(calrun_cuda PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic LINKER:-z,separate-code)
  file(MAKE_DIRECTORY ${CALRUN_LIB}/cuda)
  foreach(name libcuda.so.1 libcuda.so)
    file(CREATE_LINK ../libcalrun_cuda.so ${CALRUN_LIB}/cuda/${name} SYMBOLIC)
  endforeach()
  # A wheel can hold no link, so it has this by those names.
  calrun_add_empty_library(cuda_front_link $ORIGIN/../libcalrun_cuda.so)
  calrun_add_empty_library(cuda_alias libcalrun_cuda_alias.so)
  target_link_libraries(cuda_alias PRIVATE -Wl,--no-as-needed cuda_front_link)
  set_target_properties(cuda_front_link cuda_alias PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(product cuda_alias)
endif()

if(CALRUN_LEVEL_ZERO)
  # Two libraries: if the driver's functions were preloaded, the loader would take them for its own.
  calrun_generated_sources(generated level_zero tables.cpp)
  calrun_add_front(calrun_level_zero_driver level_zero ${generated})
endif()
