"""The Python interface, on which the command and the estimator are thin fronts."""
