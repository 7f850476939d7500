"""How a result differs from the right one: its form, its values, and their pattern."""
