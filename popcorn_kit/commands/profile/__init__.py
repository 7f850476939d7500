"""The kernels that a submission runs, and what limits them."""

from popcorn_kit.commands.profile.run import profile

__all__ = ["profile"]
