"""Grading of a learner's loss, gradient and training loop, or of a recorded history.

`isolation` runs `grader` in a subprocess. The file is parsed (`source`) and run (`execution`) while
`tracing` records its calls and the variables at each iteration. `guessed_calls` calls what the file
did not. `bindings` lists which variables could be θ and the data, and `functions` and `loops`
accept a binding only if correct code, or one of `known_errors`, reproduces the learner's numbers.
"""
