"""The error for faults in a user's files and options."""


class InputError(ValueError):
    """Its message says all there is to know, so the ``mmbatch`` command prints it without a traceback."""
