"""The child process: the only code that imports torch, a problem or a submission."""
