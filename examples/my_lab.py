"""A learner's loss and gradient, for `slopewise check-gradient`. The gradient has a bug in it."""


def loss(theta, X, y):
    errors = X @ theta - y
    return errors @ errors / (2 * len(y))


def gradient(theta, X, y):
    errors = X @ theta - y
    return X.T @ errors / (2 * len(y))
