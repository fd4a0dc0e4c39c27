"""The checks that hold for every model, whatever its operators. `static` runs them in order."""
