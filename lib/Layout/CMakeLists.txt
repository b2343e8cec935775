bfp_add_library(BfpLayout HostTensor.cpp Storage.cpp LINK BfpFormat)
