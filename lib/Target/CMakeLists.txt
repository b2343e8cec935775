bfp_add_library(BfpTarget Atoms.cpp Gpu.cpp Target.cpp LINK BfpLayout)
