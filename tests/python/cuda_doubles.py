"""A rank's GPU, through the doubles of libcuda and libnccl."""

import ctypes
from ctypes import byref, c_int64, c_size_t, c_void_p


class Cuda:
    def __init__(self, folder, rank=0, ranks=1):
        self.cuda = ctypes.CDLL(f"{folder}/libcuda.so.1", ctypes.RTLD_GLOBAL)
        self.nccl = ctypes.CDLL(f"{folder}/libnccl.so.2")
        self.pageable, self.pinned = ctypes.create_string_buffer(64), c_void_p()
        self.cuda.cuDevicePrimaryCtxRetain(None, rank)
        self.cuda.cuMemHostAlloc(byref(self.pinned), c_size_t(64), 0)
        if ranks > 1:
            self.nccl.ncclCommInitRank(None, ranks, rank)

    def launch(self, milliseconds, kernels=1):
        length_ns = c_int64(int(milliseconds * 1e6 / kernels))
        for _ in range(kernels):
            self.cuda.cuLaunchKernel(length_ns)

    def copy(self, size, is_pinned):
        """As `batch.to("cuda")` does, with `non_blocking` for pinned memory."""
        host = self.pinned if is_pinned else self.pageable
        self.cuda.cuMemcpyHtoDAsync_v2(None, host, c_size_t(size))
        if not is_pinned:
            self.synchronize()

    def all_reduce(self):
        self.nccl.ncclAllReduce(None, None, 0)

    def synchronize(self):
        self.cuda.cuStreamSynchronize(None)
