def as_custom_kernel(model_class: type) -> object:
    """One model for each group of settings. Like KernelBench, it names a flag only to set it."""
    import torch

    models = {}

    def call(data: tuple) -> object:
        x, settings = data[0], data[1:-1]
        if settings not in models:
            *window, ceil_mode, return_indices = settings
            flags = {"ceil_mode": ceil_mode, "return_indices": return_indices}
            chosen = {name: True for name, is_set in flags.items() if is_set}
            models[settings] = model_class(*window, **chosen).to(x.device)
        with torch.no_grad():
            return models[settings](x)

    return call
