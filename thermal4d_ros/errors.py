"""The one error that is the user's to fix."""


class InputError(ValueError):
    """A file, topic, setting or request cannot be used. The message names the cause."""
