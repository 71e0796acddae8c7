"""What the tests of tables, figures and files share."""

from pathlib import Path

SAVED = Path(__file__).parent / "saved"
AWKWARD = r'[_a$\frac{$ <script>x</script> & 100% #1 ~^ -- "q" \input{b}'


def flat(result):
    return " ".join(repr(result).split())
