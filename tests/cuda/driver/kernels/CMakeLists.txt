set(images_directory ${PROJECT_BINARY_DIR}/tests/kernels)
file(MAKE_DIRECTORY ${images_directory})

# The PTX lets a fatbin run on later GPUs too.
set(all_code -gencode=arch=compute_${first_architecture},code=compute_${first_architecture})
foreach(architecture IN LISTS architectures)
  list(APPEND all_code -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()

# add_image(IMAGE SOURCE NVCC_OPTION...)
function(add_image image source)
  add_custom_command(
    OUTPUT ${images_directory}/${image}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${ARGN} -o ${images_directory}/${image} ${CMAKE_CURRENT_SOURCE_DIR}/${source}.cu
    DEPENDS ${source}.cu arguments.h device.h
    VERBATIM)
  set(images ${images} ${images_directory}/${image} PARENT_SCOPE)
endfunction()

foreach(name basic conditional printing asserting managed)
  add_image(${name}.fatbin ${name} -fatbin --no-compress ${all_code})
  add_image(${name}.ptx ${name} -ptx -arch=compute_${first_architecture})
  add_image(${name}.cubin ${name} -cubin -arch=sm_${first_architecture})
endforeach()
add_image(printing_zstd.fatbin printing -fatbin --compress-mode=size -Xfatbin -compress-all ${all_code})
add_image(printing_lz4.fatbin printing -fatbin --compress-mode=speed -Xfatbin -compress-all ${all_code})
foreach(name link_main link_part)
  add_image(${name}.ptx ${name} -ptx -rdc=true -arch=compute_${first_architecture})
endforeach()

add_custom_target(cuda_test_kernels ALL DEPENDS ${images})
