"""Send one file to S3 while it is being made, and put it in place on a condition."""

import tempfile
from typing import Any

from featurize.errors import StorageError
from featurize.store.backends.base import storage_errors
from featurize.store.backends.s3_client import CONFLICT, PRECONDITION_FAILED, S3Client

PART_BYTES = 16 << 20


class Upload:
    """A small file goes in one request, and a large one in parts.

    A copy is kept on this machine, because S3 wants all parts again after a conflict at the last step.
    """

    def __init__(self, client: S3Client, key: str, tags: dict[str, str]) -> None:
        self.client = client
        self.key = key
        self.tags = tags
        self.size = 0
        self.copy = tempfile.SpooledTemporaryFile(PART_BYTES)  # noqa: SIM115  (closed by `close`)
        self.upload_id: str | None = None
        self.parts: list[dict[str, Any]] = []

    def write(self, data: bytes) -> None:
        with storage_errors(f"{self.client.url}, by way of {tempfile.gettempdir()}"):
            self.copy.seek(self.size)
            self.copy.write(data)
        self.size += len(data)
        while self._unsent_bytes() >= PART_BYTES:
            self._send_part()

    def finish(self, condition: dict[str, Any]) -> bool:
        """False where the condition failed, or another writer got in the way. It may then be called again."""
        if self.size < PART_BYTES:
            self.copy.seek(0)
            body = self.copy.read()
            return self.client.call("put_object", self.key, Body=body, Metadata=self.tags, **condition) is not None
        while self._unsent_bytes() > 0:
            self._send_part()
        completed = self.client.call(
            "complete_multipart_upload",
            self.key,
            refusals=(CONFLICT, PRECONDITION_FAILED),
            UploadId=self.upload_id,
            MultipartUpload={"Parts": self.parts},
            **condition,
        )
        if completed is None:
            self._abort()
            return False
        self.upload_id = None
        return True

    def close(self) -> None:
        self.copy.close()
        self._abort()

    def _unsent_bytes(self) -> int:
        return self.size - len(self.parts) * PART_BYTES

    def _send_part(self) -> None:
        if self.upload_id is None:
            self.upload_id = self.client.call("create_multipart_upload", self.key, Metadata=self.tags)["UploadId"]
        self.copy.seek(len(self.parts) * PART_BYTES)
        body = self.copy.read(PART_BYTES)
        number = len(self.parts) + 1
        sent = self.client.call("upload_part", self.key, UploadId=self.upload_id, PartNumber=number, Body=body)
        if sent is None:
            raise StorageError(f"{self.client.url} has lost the upload of {self.key}. Run the command again.")
        self.parts.append({"PartNumber": number, "ETag": sent["ETag"]})

    def _abort(self) -> None:
        if self.upload_id is not None:
            self.client.call("abort_multipart_upload", self.key, UploadId=self.upload_id)
        self.upload_id = None
        self.parts = []
