"""The one error that users are meant to see."""

_IN_PYTHON = (
    "In Python, an option is the argument of the same name: --hold-forcing 2100 is hold_forcing=2100, and "
    "--years 1961:1990 is years=(1961, 1990). --var is variables, --obs is observations, --box is regions, "
    "and --climate-model is climate_models."
)


class InputError(ValueError):
    """Something that the user can mend.

    Parameters
    ----------
    message
        Names the file, the cause and the remedy. If it names an option of the command line, a note below the
        traceback says which argument that is in Python.
    """

    def __init__(self, message: object) -> None:
        super().__init__(message)
        if " --" in f" {message}":
            self.add_note(_IN_PYTHON)
