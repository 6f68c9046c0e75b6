"""Links that sign a browser in."""

import re
from collections.abc import Sequence
from urllib.parse import urlencode

from ledgerflow.client import Client

PATH = "/signin"
_LOCAL = re.compile(r"/(?!/)[\w\-./~%#?=&@:+,\[\]!$'()*;|]{0,2000}")


def link(
    client: Client,
    base_url: str,
    name: str,
    next: str = "/",
    *,
    roles: Sequence[str],
    groups: Sequence[str] = (),
    workflows: Sequence[str] | None = None,
    tenants: Sequence[str] | None = None,
) -> str:
    """A URL that signs one browser in as `name` with `roles`, at the page `next`. It works once, for 15 minutes."""
    code = client.tokens.create_link(name, roles=roles, groups=groups, workflows=workflows, tenants=tenants)
    return f"{base_url.rstrip('/')}{PATH}?{urlencode({'code': code, 'next': local(next)}, safe='/')}"


def holds_a_code(path: str) -> bool:
    """Whether the query of a request for `path` has to stay out of logs and traces."""
    return f"{path}/".startswith(f"{PATH}/")


def local(path: str) -> str:
    """`path` if it can only mean a page of this server, or else the first page."""
    return path if _LOCAL.fullmatch(path) else "/"
