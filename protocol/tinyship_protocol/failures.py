"""Why a device refused or undid something. Failures travel as these numbers, which never change."""

from enum import IntEnum

MAX_DETAIL = 200  # printable ASCII characters that may go with a code


class Failure(IntEnum):
    NONE = 0

    # Documents
    MALFORMED = 1
    UNKNOWN_KEY = 2
    BAD_SIGNATURE = 3
    WRONG_KIND = 4
    WRONG_FLEET = 5
    WRONG_DEVICE = 6
    STALE_NONCE = 7
    WRONG_RELEASE = 8
    WRONG_MODEL = 9
    WRONG_PROFILE = 10
    UNDER_FLOOR = 11
    UNGRANTED_EPOCH = 12
    BROKEN_TRUST_CHAIN = 13

    # Transfers and flash
    FETCH_FAILED = 20
    HASH_MISMATCH = 21
    BAD_PATCH = 22
    TOO_LARGE = 23
    FLASH_FAILED = 24
    BANK_IN_USE = 25

    # Trials
    LOAD_FAILED = 40
    SELF_TEST_FAILED = 41
    HEALTH_CHECK_FAILED = 42
    TOO_MANY_ATTEMPTS = 43

    # Boots
    BANK_CORRUPT = 60
    RECORDS_LOST = 61


def describe(code: int) -> str:
    """Words for a code, which may come from a newer device than this table knows."""
    try:
        return Failure(code).name.lower().replace("_", " ")
    except ValueError:
        return f"failure {code}"


class ProtocolError(Exception):
    """Something was refused, for the reason that `code` names."""

    def __init__(self, code: Failure, message: str) -> None:
        super().__init__(message)
        self.code = code
