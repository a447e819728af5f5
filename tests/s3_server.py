"""An S3 server on loopback, with the bucket `data`."""

import pytest


class Server:
    """Its buckets outlive a stop."""

    port = 0

    def start(self):
        from moto.server import ThreadedMotoServer

        self.moto = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self.moto.start()
        self.port = self.moto.get_host_and_port()[1]

    def stop(self):
        self.moto.stop()
        self.moto._server.server_close()


@pytest.fixture(scope="module")
def s3_server():
    import s3fs

    server = Server()
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for key, value in settings.items():
            patch.setenv(key, value)
        s3fs.S3FileSystem.clear_instance_cache()
        files = s3fs.S3FileSystem(use_listings_cache=False)
        if not files.exists("data"):
            files.mkdir("data")
        yield server
    server.stop()
    s3fs.S3FileSystem.clear_instance_cache()
