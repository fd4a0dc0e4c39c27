"""What the commands that work on a server's own folder and database share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from tinyship.errors import TinyshipError

if TYPE_CHECKING:
    from tinyship_service.server import Server


@contextmanager
def local_server(**options: Any) -> Iterator["Server"]:
    """The server that the options and the environment describe. Its refusals become this command's."""
    from pydantic import ValidationError
    from sqlalchemy.exc import ArgumentError, DBAPIError

    from tinyship_service.errors import ServiceError, explain
    from tinyship_service.server import Server
    from tinyship_service.settings import Settings

    try:
        settings = Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        mistakes = [mistake for mistake in error.errors() if mistake["type"] != "default_factory_not_called"]
        raise TinyshipError(f"Check the TINYSHIP_* settings: {explain(mistakes)}") from None
    try:
        with closing(Server(settings)) as server:
            yield server
    except ServiceError as error:
        raise TinyshipError(str(error)) from None
    except DBAPIError as error:
        raise TinyshipError(f"The database cannot be used: {error.orig}") from None
    except ArgumentError:
        raise TinyshipError("TINYSHIP_DATABASE must be a sqlite:/// or postgresql:// address.") from None
