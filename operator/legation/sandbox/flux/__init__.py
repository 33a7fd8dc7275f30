"""Flux in the sandbox. `launch` starts its real controllers when they are on PATH; the rest is the stand-in."""
