"""Where the outside models are: a folder named `shared` beside the checkout, or `TINYSHIP_SHARED`."""

import os
from pathlib import Path

SHARED = Path(os.environ.get("TINYSHIP_SHARED", Path(__file__).resolve().parents[2] / "shared"))
