"""What the agent can tell its caller. The message names the cause and the next step."""

from tinyship_protocol.failures import MAX_DETAIL, Failure, ProtocolError


class DeviceError(Exception):
    """Wrong usage, or a failure of the device or its server. A command exits 2."""

    code = Failure.FETCH_FAILED


class FlashError(DeviceError):
    code = Failure.FLASH_FAILED


class Unreadable(FlashError):
    """These bytes are damaged, as a torn word with ECC is. The rest of the flash may be sound."""


class BankInUse(FlashError):
    code = Failure.BANK_IN_USE


class NetworkError(DeviceError):
    """The server was not reached, or said no. `status` is 0 where there was no HTTP answer."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


# What the world can do to a device. None of these stops an agent.
SETBACKS = (DeviceError, ProtocolError)


def detail(cause: object) -> str:
    """Words that are safe for a report or a terminal, wherever they came from."""
    return "".join(c if " " <= c <= "~" else "?" for c in " ".join(str(cause).split())[:MAX_DETAIL])
