// Calls a compiled layer on an AMD GPU.
//
//   bfp-compile gpu_layer.mlir --target=gfx950 --emit=library -o liblayer.so
//   cc call_hip.c -I$ROCM_PATH/include -L. -llayer -L$ROCM_PATH/lib -lamdhip64
//   -o call_hip

#include "gpu_layer_data.h"

#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier)
#include <hip/hip_runtime_api.h>

static void check(hipError_t status) {
  if (status != hipSuccess)
    exitOn(hipGetErrorString(status));
}

static void *upload(const void *data, size_t bytes) {
  void *address;
  check(hipMalloc(&address, bytes));
  check(hipMemcpy(address, data, bytes, hipMemcpyHostToDevice));
  return address;
}

int main(void) {
  hipStream_t stream;
  check(hipStreamCreate(&stream));

  fillInputs();
  void *buffers[] = {upload(x, sizeof x), upload(codes, sizeof codes),
                     upload(scales, sizeof scales), upload(y, sizeof y)};
  // The first call loads the kernels. Later ones only queue work.
  for (int call = 0; call < 2; ++call)
    exitOn(layer(buffers[0], Rows, buffers[1], buffers[2], buffers[3], stream));
  check(hipStreamSynchronize(stream));
  check(hipMemcpy(y, buffers[3], sizeof y, hipMemcpyDeviceToHost));
  printResult();

  for (int i = 0; i < 4; ++i)
    check(hipFree(buffers[i]));
  return 0;
}
