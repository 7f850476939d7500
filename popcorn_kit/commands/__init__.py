"""One use case in each module. Together they are the Python API."""
