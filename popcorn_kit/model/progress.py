"""Kinds of progress message. Each is a `str`, so a callback may ignore the kind."""


class LongWait(str):
    """A message before a wait that could look like a hang, so it is written to logs too."""


class MayPrompt(str):
    """A message after which ssh may prompt on the terminal, until the next message."""


class Queued(LongWait, MayPrompt):
    """A message about a target that has not answered yet. It is printed without a spinner."""


class CaseEnded(str):
    """How a case has ended. The result has the last word, since a failure is not yet diagnosed."""


class CaseFailed(CaseEnded):
    """A case has failed, which is written to logs too."""
