bfp_add_library(BfpTarget Atoms.cpp Target.cpp LINK BfpLayout)
