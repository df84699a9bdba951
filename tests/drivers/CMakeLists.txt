add_subdirectory(cuda/kernels)
