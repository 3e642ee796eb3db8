"""Stages compiled by Inductor in another process, and cached on disk for every process on the machine."""
