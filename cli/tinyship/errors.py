"""What a caller can be told. The message names the cause and the next step."""


class TinyshipError(Exception):
    """Wrong usage, or a failure of the tool. A command exits 2."""

    exit_code = 2


class Refused(TinyshipError):
    """The answer is "no": rejected, not verified, not allowed in this state. A command exits 1."""

    exit_code = 1
