set(directory ${PROJECT_BINARY_DIR}/tests/kernels)
file(MAKE_DIRECTORY ${directory})
if(SPIR_CLANG MATCHES -15$)
  set(typed_pointers -Xclang -no-opaque-pointers)
endif()
foreach(name basic constants globals images link_main link_part printing)
  add_custom_command(
    OUTPUT ${directory}/${name}.spv
    BYPRODUCTS ${name}.bc
    COMMAND ${SPIR_CLANG} -c -target spir64 -cl-std=CL2.0 -O2 -emit-llvm ${typed_pointers}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cl -o ${name}.bc
    COMMAND ${SPIRV_TRANSLATOR} --spirv-max-version=1.2 ${name}.bc -o ${directory}/${name}.spv
    DEPENDS ${name}.cl
    VERBATIM)
  list(APPEND modules ${directory}/${name}.spv)
endforeach()
add_custom_target(ze_test_kernels ALL DEPENDS ${modules})
