from tests.service.fleet.conftest import field

__all__ = ["field"]
