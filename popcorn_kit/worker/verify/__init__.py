"""Calling the submission and testing what it did."""
