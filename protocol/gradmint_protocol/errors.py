"""The three ways a command can fail. Each message is one line that names the cause and the cure."""


class GradmintError(Exception):
    exit_status: int


class CheckFailed(GradmintError):
    """Data was read and found to be false."""

    exit_status = 1


class BadInput(GradmintError):
    """What a user or a peer supplied can't be used."""

    exit_status = 2


class Unreachable(GradmintError):
    """Something needed could not be fetched. Never a verdict on it."""

    exit_status = 3
