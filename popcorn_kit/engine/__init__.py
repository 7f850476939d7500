"""Driving a worker: sessions, checks, sampling, and turning its faults into findings."""
