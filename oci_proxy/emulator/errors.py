"""OCI's refusals, and the vendors' own errors that it nests inside them."""

from typing import Any

import orjson

Json = dict[str, Any]


class ApiError(Exception):
    """An error reply. `reason` holds what the real service would not tell, such as the field at fault."""

    def __init__(self, message: str, status: int = 400, code: str = "", reason: str = "") -> None:
        super().__init__(reason or message)
        self.status = status
        self.body = {"code": code or str(status), "message": message}


def malformed(reason: str) -> ApiError:
    return ApiError("Please pass in correct format of request.", reason=reason)


def not_authenticated(reason: str) -> ApiError:
    message = "The required information to complete authentication was not provided or was incorrect."
    return ApiError(message, 401, "NotAuthenticated", reason)


def not_authorized(reason: str) -> ApiError:
    return ApiError("Authorization failed or requested resource not found.", 404, "NotAuthorizedOrNotFound", reason)


def from_xai(text: str) -> ApiError:
    return ApiError(orjson.dumps({"code": "Client specified an invalid argument", "error": text}).decode())


def from_openai(text: str, param: str, code: str) -> ApiError:
    error = {"message": text, "type": "invalid_request_error", "param": param, "code": code}
    return ApiError(orjson.dumps({"error": error}).decode())


def from_google(text: str, status: int = 400) -> ApiError:
    error = {"code": status, "message": text, "status": "NOT_FOUND" if status == 404 else "INVALID_ARGUMENT"}
    return ApiError(orjson.dumps({"error": error}).decode(), status)
