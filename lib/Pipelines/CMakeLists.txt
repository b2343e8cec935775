bfp_add_library(BfpPipelines
  Backend.cpp
  Compilation.cpp
  Executable.cpp
  Pipelines.cpp
  Signature.cpp
  LINK BfpConversion BfpEmulator)
