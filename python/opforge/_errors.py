"""The errors that are the user's to mend. The commands print them without a traceback."""


class OpforgeError(Exception):
    pass


class DescriptionError(OpforgeError):
    """A description has a mistake, or cannot be read."""

    __module__ = "opforge"


class BuildError(OpforgeError):
    """A correct description cannot be built or loaded here."""

    __module__ = "opforge"


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
