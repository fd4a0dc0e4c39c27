"""Who may call the operator API: named tokens, each with one role."""
