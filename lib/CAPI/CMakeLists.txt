bfp_add_library(BfpCAPI Bfp.cpp LINK BfpPipelines -l:libgomp.so.1)
