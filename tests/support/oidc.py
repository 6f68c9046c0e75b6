"""A real OpenID provider on loopback, with a few people, and the settings that point a server at it."""

import contextlib
import json
import threading
from operator import attrgetter

import oidc_provider_mock
import pytest
from authlib.oauth2 import OAuth2Request
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server

GROUPS = {"Legal": ["approve", "group:legal"], "Platform": ["operate"], "Board": ["group:board"]}
SECRET = "the-client-secret"
PEOPLE = {
    "lee": {"email": "lee@example.com", "groups": ["Legal", "Canteen"]},
    "pat": {"email": "pat@example.com", "groups": ["Platform", "Legal", "Board"]},
    "sam": {"email": "sam@example.com", "groups": ["Canteen", "Board", "admin"]},
    "new": {"email": "new@example.com"},
    "unverified": {"email": "lee@example.com", "email_verified": False, "groups": ["Legal"]},
    "nameless": {"groups": ["Legal"]},
    "grouplike": {"email": "group:legal", "groups": ["Legal"]},
}


class Provider:
    """It can `stop`, and `start` again at the same address with a new signing key."""

    def __init__(self):
        self.port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        people = [oidc_provider_mock.User(sub=sub, claims=claims) for sub, claims in PEOPLE.items()]
        app = oidc_provider_mock.app(require_nonce=True, user_claims=people)
        self._server = make_server("127.0.0.1", self.port, app, threaded=True)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def settings(self, public_url):
        return {
            "LEDGERFLOW_PUBLIC_URL": public_url,
            "LEDGERFLOW_OIDC_ISSUER": self.url,
            "LEDGERFLOW_OIDC_CLIENT_ID": "workbench",
            "LEDGERFLOW_OIDC_CLIENT_SECRET": SECRET,
            "LEDGERFLOW_OIDC_GROUPS": json.dumps(GROUPS),
        }


def _fit_to_authlib(patch):
    """The provider's last release for Python 3.11 uses names that Authlib's server side has since changed."""
    for moved in ("redirect_uri", "data"):
        patch.setattr(OAuth2Request, moved, property(attrgetter(f"payload.{moved}")), raising=False)
    patch.setattr(OpenIDCode, "get_client_claims", lambda self, _: {"iss": self.get_jwt_config(None)["iss"]})
    patch.setattr(OpenIDCode, "resolve_client_private_key", lambda self, _: self.get_jwt_config(None)["key"])


@contextlib.contextmanager
def provider():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # For the provider, which speaks plain HTTP.
        _fit_to_authlib(patch)
        running = Provider()
        try:
            yield running
        finally:
            running.stop()
