"""Tokenised text as a tree of blobs, named by one hash. `prepare` writes a corpus and `reader` reads one."""
