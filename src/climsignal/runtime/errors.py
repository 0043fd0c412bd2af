"""The one error that users are meant to see."""


class InputError(ValueError):
    """Something that the user can mend. The message names the file, the cause and the remedy."""
