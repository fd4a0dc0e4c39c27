"""Devices: enrolment, inventory, and the API that they call."""
