bfp_add_library(BfpTransforms
  Contraction.cpp
  CpuPlanner.cpp
  DequantizeChain.cpp
  FuseScaling.cpp
  GpuPlanner.cpp
  PlanKernels.cpp
  WeightLayout.cpp
  LINK BfpDialect BfpTarget)
