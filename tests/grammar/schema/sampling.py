"""Random texts of a JSON grammar."""

from sametok.grammar.matcher.language import LARK_HEADER
from sametok.grammar.matcher.parser import compile_parser
from sametok.grammar.matcher.token_table import get_byte_table

# Preferring these keeps the texts short, and makes the property names of the random schemas likely.
_PREFERRED_BYTES = b'"]},:ab01-.[{'


def sample_text(grammar, rng, max_length=600):
    """Return the text of a random walk over the masks, or None if it reaches `max_length` bytes."""
    parser, text = compile_parser(LARK_HEADER + grammar._language.lark, get_byte_table()), bytearray()
    while len(text) < max_length:
        allowed = [byte for byte, bias in enumerate(parser.compute_logit_bias()[:255]) if bias]
        assert not parser.is_error(), text
        if parser.is_accepting() and (not allowed or rng.random() < 0.4):
            return text.decode()
        preferred = [byte for byte in allowed if byte in _PREFERRED_BYTES]
        text.append(rng.choice(preferred if preferred and rng.random() < 0.85 else allowed))
        parser.consume_token(text[-1])
    return None
