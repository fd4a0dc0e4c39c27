"""`python -m tinyship_service setup|api|coordinator`, configured by the environment."""

import argparse
import sys

from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from tinyship_service import garbage, migrations, occupancy, processes
from tinyship_service.errors import ServiceError
from tinyship_service.monitoring import logs
from tinyship_service.server import Server
from tinyship_service.settings import Settings, complaint
from tinyship_service.setup import prepare

ROLES = {"setup": prepare, "api": processes.run_api, "coordinator": processes.run_coordinator}

parser = argparse.ArgumentParser(
    "python -m tinyship_service", description="Run one role of a tinyship server."
)
parser.add_argument("role", choices=ROLES)
role = parser.parse_args().role
logs.configure(role)
garbage.collect_seldom()
try:
    server = Server(Settings())
except ValidationError as error:
    sys.exit(f"Error: {complaint(error)}")
try:
    with occupancy.using(server):
        if role != "setup":
            migrations.upgrade(server.engine)
        ROLES[role](server)
except OperationalError as error:
    sys.exit(f"Error: The database cannot be used: {error.orig}")
except ServiceError as error:
    sys.exit(f"Error: {error}")
