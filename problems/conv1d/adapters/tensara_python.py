def as_custom_kernel(solution: object) -> object:
    def call(data: tuple) -> object:
        signal, taps, out = data
        solution(signal, taps, out, len(signal), len(taps))
        return out

    return call
