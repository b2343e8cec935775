bfp_add_library(BfpTransforms
  Contraction.cpp
  CpuPlanner.cpp
  DequantizeChain.cpp
  FuseScaling.cpp
  PlanKernels.cpp
  WeightLayout.cpp
  LINK BfpDialect BfpTarget)
