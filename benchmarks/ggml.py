"""ggml's CPU kernels, and those of its fork ik_llama.cpp, through their C interface."""

import ctypes
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from timing import Call, in_turn

Floats = NDArray[np.float32]

_F32 = 0
#: Numbers from the GGUF specification.
_TYPES = {"q8_0": 8, "mxfp4": 39, "nvfp4": 40}


class _InitParams(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._is_ik = hasattr(self._library, "iqk_repack_tensor")
        self._backend = self._call("ggml_backend_cpu_init")
        self._call("ggml_backend_cpu_set_n_threads", self._backend, c_int(1))
        self._cleanups: list[Callable[[], object]] = []

    def _call(self, name: str, *arguments: Any, result: Any = c_void_p) -> Any:
        function = self._library[name]
        function.restype = result
        value = function(*arguments)
        return c_void_p(value) if result is c_void_p else value

    def supports(self, format: str) -> bool:
        return format in _TYPES and not (self._is_ik and format == "nvfp4")

    def quantizer(self, x: Floats, format: str) -> tuple[Call, NDArray[np.uint8]]:
        """A call that quantizes `x`, and the array that it writes."""
        rows, length = map(c_int64, x.shape)
        row_bytes = self._call("ggml_row_size", _TYPES[format], length, result=c_size_t)
        blocks = np.empty((len(x), row_bytes), np.uint8)
        arguments = _TYPES[format], x.ctypes, blocks.ctypes, c_int64(0), rows, length, None
        return partial(self._call, "ggml_quantize_chunk", *arguments), blocks

    def _repacking_buffer_type(self) -> Any:
        registry = self._call("ggml_backend_cpu_reg")
        address = self._call(
            "ggml_backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts"
        )
        device = self._call("ggml_backend_reg_dev_get", registry, c_size_t(0))
        for pointer in ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address.value)(device):
            if not pointer:
                break
            if (
                self._call("ggml_backend_buft_name", c_void_p(pointer), result=c_char_p)
                == b"CPU_REPACK"
            ):
                return c_void_p(pointer)
        raise RuntimeError("this ggml cannot repack weights")

    def _new_context(self) -> Any:
        context = self._call("ggml_init", _InitParams(16 << 20, None, True))
        self._cleanups.append(partial(self._call, "ggml_free", context))
        return context

    def _allocate(self, context: Any, buffer_type: Any) -> None:
        buffer = self._call("ggml_backend_alloc_ctx_tensors_from_buft", context, buffer_type)
        self._cleanups.append(partial(self._call, "ggml_backend_buffer_free", buffer))

    def _copy(self, direction: str, tensor: Any, array: NDArray[Any]) -> None:
        self._call(
            f"ggml_backend_tensor_{direction}",
            tensor,
            array.ctypes,
            c_size_t(0),
            c_size_t(array.nbytes),
        )

    def linear(self, x: Floats, w: Floats, format: str, rotation_bytes: int, repack: bool) -> Call:
        """A call that computes `x @ w.T`, quantizing `x` as ggml does. Its result is checked."""
        quantize, blocks = self.quantizer(w, format)
        quantize()
        weights, others = self._new_context(), self._new_context()
        left = self._call("ggml_new_tensor_2d", others, _F32, *map(c_int64, x.shape[::-1]))
        matrices, products, graphs = [], [], []
        for _ in range(max(1, rotation_bytes // blocks.nbytes)):
            matrices.append(
                self._call(
                    "ggml_new_tensor_2d", weights, _TYPES[format], *map(c_int64, w.shape[::-1])
                )
            )
            products.append(self._call("ggml_mul_mat", others, matrices[-1], left))
            graphs.append(self._call("ggml_new_graph_custom", others, c_size_t(4), False))
            self._call("ggml_build_forward_expand", graphs[-1], products[-1])
        plain = self._call("ggml_backend_cpu_buffer_type")
        self._allocate(
            weights, self._repacking_buffer_type() if repack and not self._is_ik else plain
        )
        self._allocate(others, plain)
        self._copy("set", left, x)
        for matrix in matrices:
            self._copy("set", matrix, blocks)
            if repack and self._is_ik:
                self._call("iqk_repack_tensor", matrix)

        call = in_turn(
            [
                partial(self._call, "ggml_backend_graph_compute", self._backend, graph)
                for graph in graphs
            ]
        )
        call()
        found, wanted = np.empty((len(x), len(w)), np.float32), x[-1] @ w.T
        self._copy("get", products[0], found)
        if not np.linalg.norm(found[-1] - wanted) < 0.2 * np.linalg.norm(wanted):
            raise RuntimeError(f"the peer's {format} result is wrong")
        return call

    def release(self) -> None:
        """Frees what the calls made so far use."""
        while self._cleanups:
            self._cleanups.pop()()
