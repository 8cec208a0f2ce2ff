"""What the clients of HTTP services share."""

import ssl
from typing import Any

import httpx

from cdcctl.clients.tls import tls_context
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.logins import HttpLogin, Login

_SEE_LOGS = "`cdcctl status` shows the services, and `cdcctl logs {}` what this one said."
_NOT_LET_IN = (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN)
# What a balancer says of a service that is down.
_NOTHING_BEHIND = (httpx.codes.BAD_GATEWAY, httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.GATEWAY_TIMEOUT)


class Refused(CdcctlError):
    """A service answered, with an error."""

    def __init__(self, service: str, response: httpx.Response, fix: str | None = None) -> None:
        self.status = response.status_code
        is_json = "json" in response.headers.get("content-type", "") and response.content.startswith(b"{")
        self.body: Any = response.json() if is_json else {}
        detail = self.body.get("message") or "\n".join(self.body.get("errors", [])) or response.reason_phrase
        self.detail = str(detail)
        super().__init__(f"{service} answered {self.status}: {self.detail}", fix or _SEE_LOGS.format(service))


class HttpService:
    """With an HttpLogin, it is a team's, perhaps at several addresses. `scope` starts the pipeline's names there."""

    def __init__(
        self,
        name: str,
        url: str,
        *,
        timeout: float = 20,
        login: Login | None = None,
        scope: str = "",
    ) -> None:
        self.name = name
        self.url = url
        self.scope = scope
        self._login = login if isinstance(login, HttpLogin) else None
        self._urls = self._login.urls if self._login else [url]
        auth = (login.user, login.password or "") if login and login.user else None
        # A proxy from the environment must not see loopback traffic, and plain HTTP needs no certificates loaded.
        verify = any(url.startswith("https") for url in self._urls) and (tls_context(login) if login else True)
        self.http = httpx.Client(base_url=url, timeout=timeout, auth=auth, trust_env=False, verify=verify)

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """The address that answered last is tried first."""
        *earlier, last = urls = self._urls
        for place, url in enumerate(earlier):
            try:
                return self._request(method, url + path, options)
            except Unreachable:
                self._urls = urls[place + 1 :] + urls[: place + 1]
        return self._request(method, last + path, options)

    def _request(self, method: str, url: str, options: dict[str, Any]) -> httpx.Response:
        try:
            response = self.http.request(method, url, **options)
        except (httpx.TransportError, ssl.SSLError) as error:
            raise self.unreachable(error) from error
        if self._login and response.status_code in _NOT_LET_IN:
            setting, unknown = self._login.setting, response.status_code == httpx.codes.UNAUTHORIZED
            raise Unreachable(
                f"{self.name} at {self.url} refused {'the user or the password' if unknown else 'this user a request'}"
                f": {response.status_code} to {method} {response.url.path}.",
                f"Check {setting}_USER and {setting}_PASSWORD{'' if unknown else ', and what that user may do'}.",
            )
        if self._login and response.status_code in _NOTHING_BEHIND:
            raise self.unreachable(response.reason_phrase)
        if response.is_error:
            fix = f"Check {self._login.setting}_URL, and see that service's log." if self._login else None
            raise Refused(self.name, response, fix)
        return response

    def unreachable(self, error: object) -> Unreachable:
        if self._login is None:
            return Unreachable(f"{self.name} does not answer at {self.url}: {error}.", _SEE_LOGS.format(self.name))
        setting, where = self._login.setting, ", ".join(self._login.urls)
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return Unreachable(
                f"{self.name} at {where} showed a certificate that is not trusted, or is for another host: {error}.",
                f"Name its authority's certificate in {setting}_CA, and reach it by a name that its certificate has.",
            )
        if "CERTIFICATE" in str(error) or "UNKNOWN_CA" in str(error):
            return Unreachable(
                f"{self.name} at {where} wants a client certificate that it trusts: {error}.",
                f"Name one in {setting}_CERT and {setting}_KEY.",
            )
        # Under TLS 1.3, a server that wants a client certificate may just hang up.
        hung_up = (
            isinstance(error, httpx.ReadError | httpx.WriteError | httpx.RemoteProtocolError) and "https:" in where
        )
        certificate = f" If it wants a client certificate, see {setting}_CERT." if hung_up else ""
        return Unreachable(
            f"{self.name} does not answer at {where}: {str(error).rstrip('.')}.",
            f"Check {setting}_URL, and that this machine can reach it.{certificate}",
        )

    def get(self, path: str, **options: Any) -> Any:
        response = self.request("GET", path, **options)
        try:
            return response.json()
        except ValueError:
            raise self.unreachable(f"what answers there, with {response.status_code}, speaks no JSON") from None

    def find(self, path: str, **options: Any) -> Any:
        """Like `get`, but None where there is no such thing."""
        try:
            return self.get(path, **options)
        except Refused as error:
            if error.status == httpx.codes.NOT_FOUND:
                return None
            raise


def root_cause(trace: str) -> str:
    """The last cause in a Java stack trace, on one line, without its class."""
    lines = trace.strip().splitlines() or [""]
    causes = [line.removeprefix("Caused by: ") for line in lines if line.startswith("Caused by: ")]
    name, colon, message = (causes[-1] if causes else lines[0]).partition(": ")
    return message if colon and " " not in name else name + colon + message
