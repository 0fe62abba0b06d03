"""Display of tokens with their whitespace and invalid bytes made visible."""

from sametok.core.escape import escape_text


def token_text(piece: bytes | str) -> str:
    r"""Return a token as one printable line.

    A space becomes `·`, a control character becomes its escape sequence, and a byte that is not valid UTF-8
    becomes `\xNN`. For example, `b" a\n"` is displayed as `·a\n`.

    Args:
        piece: The bytes or the text of the token.

    Returns:
        The display form. It is not reversible, because a token may contain `·` or a backslash.
    """
    text = piece.decode(errors="surrogateescape") if isinstance(piece, bytes) else piece
    return escape_text(text).replace(" ", "·")
