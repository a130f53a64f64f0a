"""A backend for LangChain's deepagents: `create_deep_agent(backend=HoldpenBackend(sandbox))`."""

import io

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse, GlobResult
from deepagents.backends.sandbox import BaseSandbox

from .._sync import Sandbox
from .._types import HoldpenError
from ._notes import notes

#: In seconds.
USUAL_TIMEOUT = 300
ERRORS = {
    "FILE_NOT_FOUND": "file_not_found",
    "PERMISSION_DENIED": "permission_denied",
    "IS_A_DIRECTORY": "is_directory",
    "NOT_A_DIRECTORY": "invalid_path",
}


class HoldpenBackend(CompositeBackend):
    """deepagents keeps long results and old messages in files. Only this kind of backend can say where."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(
            HoldpenSandbox(sandbox), {}, artifacts_root=f"{sandbox.workspace['rootPath']}/.deepagents"
        )


class HoldpenSandbox(BaseSandbox):
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox

    @property
    def id(self) -> str:
        return self.sandbox.workspace["id"]

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        result = self.sandbox.execute(
            "bash",
            ["-c", f"exec 2>&1; {command}"],
            timeout=(USUAL_TIMEOUT if timeout is None else timeout) * 1000,
        )
        output = result["stdout"] + result["stderr"] + notes(result)
        return ExecuteResponse(output=output, exit_code=result["exitCode"], truncated=result["truncated"])

    def _searched(self, path: str | None) -> str:
        """To a model, `/` is its project."""
        return path if path and path != "/" else self.sandbox.workspace["rootPath"]

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return super().glob(pattern, self._searched(path))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await super().aglob(pattern, self._searched(path))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, "invalid_path")
        try:
            self.sandbox.upload(path, content)
        except HoldpenError as error:
            if "outside the grants" in str(error):
                return FileUploadResponse(path, f"{error}; write in {self.sandbox.workspace['rootPath']}")
            return FileUploadResponse(path, ERRORS.get(error.code, str(error)))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            self.sandbox.download(path, content := io.BytesIO())
        except HoldpenError as error:
            return FileDownloadResponse(path, error=ERRORS.get(error.code, str(error)))
        return FileDownloadResponse(path, content.getvalue())
