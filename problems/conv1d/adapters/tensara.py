def as_custom_kernel(solution: object) -> object:
    import ctypes

    solution.restype = None
    solution.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t] * 2

    def call(data: tuple) -> object:
        signal, taps, out = data
        solution(signal.data_ptr(), taps.data_ptr(), out.data_ptr(), len(signal), len(taps))
        return out

    return call
