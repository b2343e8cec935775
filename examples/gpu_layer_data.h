// The data that call_cuda.c and call_hip.c pass to gpu_layer.mlir.

#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/// As in the header that bfp-compile writes beside the library.
const char *layer(const float *x, int64_t rows, const uint8_t *codes,
                  const uint8_t *scales, float *y, void *stream);

enum { Rows = 5, Columns = 64, Depth = 256, Block = 32 };

static float x[Rows][Depth], y[Rows][Columns];
static uint8_t codes[Columns][Depth / 2], scales[Columns][Depth / Block];

/// Row m of x is all m + 1. Row n of the weights alternates 1 and 2, times 2^(n
/// % 4).
static void fillInputs(void) {
  for (int k = 0; k < Depth; ++k) {
    for (int m = 0; m < Rows; ++m)
      x[m][k] = (float)(m + 1);
    for (int n = 0; n < Columns; ++n) {
      codes[n][k / 2] = 0x42;
      scales[n][k / Block] = (uint8_t)(127 + n % 4);
    }
  }
}

static void printResult(void) {
  for (int m = 0; m < Rows; ++m)
    printf("y[%d] = %g %g .. %g\n", m, y[m][0], y[m][1], y[m][Columns - 1]);
}

static void exitOn(const char *error) {
  if (error) {
    fprintf(stderr, "error: %s\n", error);
    exit(1);
  }
}
