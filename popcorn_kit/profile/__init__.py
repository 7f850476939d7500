"""The kernels that a submission runs, and what limits them."""

from popcorn_kit.profile.profiling import profile

__all__ = ["profile"]
