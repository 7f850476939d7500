"""Driving a worker: sessions, checks, timing, and turning its faults into findings."""
