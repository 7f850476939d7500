"""Compiling an extension with a cache and with shortcuts. It runs in the worker, without torch."""
