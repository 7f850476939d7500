"""The frozen records that all layers share, the worker's protocol, and statistics."""
