"""The stages of `pk check`."""
