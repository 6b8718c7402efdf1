"""Text from a bag, a dataset or the network, made safe to show."""


def printable(text: str) -> str:
    """One line, with each control, format or other invisible character as Python escapes it.

    Backslashes stay, so a second pass changes nothing and JSON stays JSON.
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
