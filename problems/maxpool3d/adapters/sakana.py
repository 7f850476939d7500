def as_custom_kernel(forward: object) -> object:
    def call(data: tuple) -> object:
        x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, _ = data
        return forward(x, kernel_size, stride, padding, dilation, return_indices, ceil_mode)

    return call
