bfp_add_library(BfpEmulator
  HostProgram.cpp
  Portability.cpp
  X86/Retarget.cpp
  X86/StandIns.cpp)
