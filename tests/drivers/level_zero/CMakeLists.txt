# Both must be of the LLVM that PoCL was built with.
find_program(SPIR_CLANG clang-15 REQUIRED)
find_program(SPIRV_TRANSLATOR llvm-spirv-15 REQUIRED)
add_subdirectory(kernels)
