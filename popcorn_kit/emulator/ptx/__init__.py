"""Reading PTX, and turning a kernel into one flat list of instructions."""
