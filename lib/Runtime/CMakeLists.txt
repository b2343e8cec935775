# bfp-compile carries the runtime as source. It is built here only to be checked.
add_library(BfpCudaRuntime OBJECT DriverRuntime.c)
add_library(BfpHipRuntime OBJECT DriverRuntime.c)
target_compile_definitions(BfpHipRuntime PRIVATE BFP_HIP)

set(header ${PROJECT_SOURCE_DIR}/include/bfp-c/GpuRuntime.h)
file(READ ${header} declarations)
file(READ DriverRuntime.c source)
string(REPLACE "#include \"bfp-c/GpuRuntime.h\"" "${declarations}" source "${source}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/bfp/DriverRuntime.inc
  CONTENT "R\"source(@source@)source\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header} DriverRuntime.c)
