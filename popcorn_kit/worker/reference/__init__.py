"""The problem's own code: its inputs, its right answers and its checker."""
