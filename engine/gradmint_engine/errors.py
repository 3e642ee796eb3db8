"""Kept apart so that the command line can catch it without importing torch."""


class EngineError(ValueError):
    """A model, checkpoint or device that the engine can't use. The message names the cause and the cure."""
