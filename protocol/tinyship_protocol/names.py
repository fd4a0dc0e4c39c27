"""What names may look like. They are ASCII and bounded, so firmware can hold them in fixed fields."""

NAME = r"[a-z0-9][a-z0-9_.-]{0,62}"  # a model or a profile
VERSION = r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,62}"
DEVICE_ID = r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}"
METRIC = r"[a-z][a-z0-9_]{0,31}"
