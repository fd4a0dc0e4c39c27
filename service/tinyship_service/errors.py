"""Refusals. The message is for the caller: it names the cause and the next step."""


class ServiceError(Exception):
    status = 500


class Invalid(ServiceError):
    status = 400


class Unauthenticated(ServiceError):
    status = 401


class Forbidden(ServiceError):
    status = 403


class NotFound(ServiceError):
    status = 404


class Conflict(ServiceError):
    """The request is sound, but not in the present state."""

    status = 409


class TooLarge(ServiceError):
    status = 413


class TooOften(ServiceError):
    status = 429


class Unavailable(ServiceError):
    status = 503
