"""Running PTX on the CPU's cores, with checks that a GPU does not make. See docs/emulator.md."""
