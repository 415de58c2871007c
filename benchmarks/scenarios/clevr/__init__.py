"""The CLEVR and CoGenT scenarios."""
