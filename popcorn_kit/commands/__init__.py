"""One module or package for each command. Together they are the Python API."""
