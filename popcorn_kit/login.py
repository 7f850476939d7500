"""Log in: the user authorises in a browser, while the kit polls until the new id works."""

import base64
import json
import os
import time
from collections.abc import Callable
from urllib.parse import urlencode

from popcorn_kit.errors import KitError
from popcorn_kit.leaderboard import Client, NoAnswerError, RefusedError, anonymous
from popcorn_kit.leaderboard.account import DEFAULT_URL, account_path, save_id, saved_id

# GPU MODE's OAuth applications.
_PROVIDERS = {
    "github": ("https://github.com/login/oauth/authorize", {"client_id": "Ov23lieFd2onYk4OnKIR"}),
    "discord": (
        "https://discord.com/oauth2/authorize",
        {"client_id": "1361364685491802243", "response_type": "code", "scope": "identify"},
    ),
}


def login(
    provider: str,
    visit: Callable[[str], None],
    wait_s: float,
    *,
    reset: bool = False,
    force: bool = False,
) -> bool:
    """Log in and return True, or return False if the saved id already works.

    `visit` is called with the URL that the user must open.
    """
    provider = provider.lower()
    if provider not in _PROVIDERS:
        raise KitError(f"Log in with {' or '.join(_PROVIDERS)}, not {provider!r}.")
    client = anonymous()
    saved = None if force else saved_id()
    if saved and not reset and _is_logged_in(client.as_user(saved)):
        return False
    # A reset revokes the old id, so first make sure that the new one can be saved.
    path = account_path().resolve()
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise KitError(f"Cannot write {path}. Fix that, or set HOME to another folder.")
    cli_id = client.begin_login(provider)
    visit(_authorize_url(provider, cli_id, reset))
    _await_browser(client.as_user(cli_id), wait_s, reset)
    save_id(cli_id)
    return True


def reset_hint(reset: bool) -> str:
    """Return a hint to toggle --reset. The server reports a wrong choice only to the browser."""
    if reset:
        return "If the page says that the user was not found, start again without --reset."
    return "If the page says that you have an account already, start again with --reset."


def _authorize_url(provider: str, cli_id: str, reset: bool) -> str:
    page, query = _PROVIDERS[provider]
    state = base64.urlsafe_b64encode(json.dumps({"cli_id": cli_id, "is_reset": reset}).encode())
    # The OAuth applications redirect to the public server only, whatever POPCORN_API_URL says.
    redirect = f"{DEFAULT_URL}/auth/cli/{provider}"
    return f"{page}?{urlencode({**query, 'redirect_uri': redirect, 'state': state.rstrip(b'=')})}"


def _await_browser(client: Client, wait_s: float, reset: bool) -> None:
    start = time.monotonic()
    while True:
        try:
            if _is_logged_in(client):
                return
            cause = reset_hint(reset)
        except NoAnswerError as error:  # giving up now could lose an id that is about to work
            cause = str(error)
        if time.monotonic() >= start + wait_s:
            raise RefusedError(
                f"The login was not confirmed in {wait_s:g} s, and {account_path()} is unchanged. "
                f"{cause}"
            )
        client.pace.rest(start, start + wait_s)


def _is_logged_in(client: Client) -> bool:
    try:
        client.submissions(limit=1)
    except RefusedError as error:
        if error.status != 401:
            raise
        return False
    return True
