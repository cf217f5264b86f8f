"""The checks. Each is a function of an `AssessmentContext` that yields its findings."""
