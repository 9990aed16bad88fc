"""A pickle holds paths, and digests that tell whether those still hold the same files."""

from collections.abc import Mapping

from opweld._core import Error


def require_same(what: object, then: Mapping[str, str | None], now: Mapping[str, str]) -> None:
    """Compares the facts that both sides know."""
    if changed := [name for name in now if then.get(name) not in (None, now[name])]:
        raise Error(
            f"{what} is not what was pickled: it differs in its {' and '.join(changed)}; "
            "open it again, and pickle that"
        )
