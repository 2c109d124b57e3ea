"""The error that users can act on."""


class InputError(ValueError):
    """A file or an argument cannot be used. The message names the cause, so no traceback is needed."""
