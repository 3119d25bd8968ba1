"""A backend for LangChain's deepagents: `create_deep_agent(model, backend=SandboxdBackend(box))`."""

from __future__ import annotations

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._api import AsyncSandbox, Sandbox
from ._results import SandboxError
from ._session import LONGEST_TIMEOUT
from ._steps import Steps, run, run_async

__all__ = ["SandboxdBackend"]

_FILE_ERRORS = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
}


class SandboxdBackend(BaseSandbox):
    """Gives an agent the commands and files of `box`. Whoever made the box closes it."""

    def __init__(self, box: Sandbox | AsyncSandbox) -> None:
        self._session = box._calls

    @property
    def id(self) -> str:
        return self._session.session

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return run(self._execute(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await run_async(self._execute(command, timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [run(self._upload(path, content)) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [run(self._download(path)) for path in paths]

    def _execute(self, command: str, timeout: int | None) -> Steps[ExecuteResponse]:
        result = yield from self._session.exec_script(
            "bash", command, merge_stderr=True, timeout=LONGEST_TIMEOUT if timeout == 0 else timeout
        )
        output = result.stdout + result.explained_stderr
        return ExecuteResponse(output=output, exit_code=result.exit_code, truncated=bool(result.truncated))

    def _upload(self, path: str, content: bytes) -> Steps[FileUploadResponse]:
        if not path.startswith("/"):
            return FileUploadResponse(path=path, error="invalid_path")
        try:
            yield from self._session.write(path, content)
        except (OSError, SandboxError) as error:
            return FileUploadResponse(path=path, error=_name_of(error))
        return FileUploadResponse(path=path)

    def _download(self, path: str) -> Steps[FileDownloadResponse]:
        if not path.startswith("/"):
            return FileDownloadResponse(path=path, error="invalid_path")
        try:
            return FileDownloadResponse(path=path, content=(yield from self._session.read(path)))
        except (OSError, SandboxError) as error:
            return FileDownloadResponse(path=path, error=_name_of(error))


def _name_of(error: Exception) -> str:
    return next((name for kind, name in _FILE_ERRORS.items() if isinstance(error, kind)), str(error))
