"""Resolves the address that a witness opens against the base path under which an app is published."""

from refuto.evidence.app_protocol import AppRequest, AppResponse


def redirect_to_base_path(request: AppRequest, base_path: str) -> AppResponse | None:
    """Return a redirect if `request` opens the root, or an entered address, outside `base_path`, such as `shop/`.

    A link in the app that omits the base path is the app's defect, and is not redirected.
    """
    path = request.target.partition("?")[0]
    is_entered = path == "/" or ("sec-fetch-site", "none") in ((name.lower(), value) for name, value in request.headers)
    if not base_path or not is_entered or f"{path}/".startswith(f"/{base_path}"):
        return None
    return AppResponse(302, [("Location", f"/{base_path}{request.target[1:]}")])
