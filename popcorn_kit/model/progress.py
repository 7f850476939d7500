"""Kinds of progress message. Each is a `str`, so a callback may ignore the kind."""


class LongWait(str):
    """What follows takes long enough to look like a hang, so a log gets the message too."""


class MayPrompt(str):
    """Until the next message, ssh may ask questions on the terminal."""
