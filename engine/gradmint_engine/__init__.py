"""Exact arithmetic and the Llama training step: the same bits on any device."""
