def as_custom_kernel(forward: object) -> object:
    """It gets the inputs, then the weights, then the settings, for as long as it takes more."""
    from reference import further_arguments

    signature = forward.__doc__.partition(" -> ")[0]  # pybind11 writes it
    count, further = signature.count(": "), further_arguments()
    return lambda data: forward(*(*data, *further)[:count])
