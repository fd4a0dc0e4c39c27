"""What the commands that work on a server's own folder and database share."""

import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyship.errors import TinyshipError

if TYPE_CHECKING:
    from tinyship_service.server import Server

data_option = click.option(
    "--data", type=click.Path(file_okay=False, path_type=Path), help="[default: ./tinyship-data]"
)


def local_actor() -> str:
    return f"local:{getpass.getuser()}"


@contextmanager
def local_server(**options: Any) -> Iterator["Server"]:
    """The server that the options and the environment describe. Its refusals become this command's."""
    from pydantic import ValidationError
    from sqlalchemy.exc import ArgumentError, DBAPIError

    from tinyship_service.errors import ServiceError
    from tinyship_service.server import Server
    from tinyship_service.settings import Settings, complaint
    from tinyship_worker.blobs import BlobError

    try:
        settings = Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise TinyshipError(complaint(error)) from None
    try:
        with closing(Server(settings)) as server:
            yield server
    except (ServiceError, BlobError) as error:
        raise TinyshipError(str(error)) from None
    except DBAPIError as error:
        raise TinyshipError(f"The database cannot be used: {error.orig}") from None
    except ArgumentError:
        raise TinyshipError("TINYSHIP_DATABASE must be a sqlite:/// or postgresql:// address.") from None
