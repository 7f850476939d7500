"""Programs that measure the kit. docs/measurements.md has their results."""
