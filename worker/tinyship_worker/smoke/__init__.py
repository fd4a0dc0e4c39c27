"""The smoke test: the half of the gate that runs a model, on the adapters that devices use.

`procedure` is the checklist. `stimulus` plans the inputs from the model's graph, `subject` runs the tasks
of `inside` and `scoring` in the sandbox, `arena` finds the smallest arena, `expectations` makes the
device's self-test, and `accuracy` holds the model to its evaluation set. `undefined` knows the outputs
that may hold anything.
"""
