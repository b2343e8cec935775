add_subdirectory(bfp-compile)
add_subdirectory(bfp-emulate)
add_subdirectory(bfp-opt)
