
add_subdirectory(bfp-emulate)
