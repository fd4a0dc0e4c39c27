from tests.service.desk import desk

__all__ = ["desk"]
