"""The smoke test's section of a report."""

from pydantic import BaseModel


class Smoke(BaseModel):
    runtime: str
